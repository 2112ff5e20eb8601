/*
 * SSH into a sandbox.  The host's ssh reaches the image's sshd over a command's
 * stream, so the control socket has already said who is asking and whom they
 * have reached.  Neither key proves anything.
 */

#include <sys/param.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/record.h"
#include "base/text.h"
#include "base/util.h"
#include "client.h"
#include "commands.h"
#include "output.h"
#include "session.h"

#define SUFFIX	 ".spaced"
#define KEY_FILE "spaced_ed25519"

/*
 * sshd clears its environment, so the sandbox's is passed on as a setting.  It
 * gets no DNS, or PAM would look up its peer, which is named UNKNOWN.
 */
static const char server_script[] =
    "sshd=$(PATH=$PATH:/usr/sbin; command -v sshd) || {\n"
    "echo 'spacectl: the sandbox has no sshd; use an image that has the "
    "package openssh-server' >&2; exit 127; }\n"
    "mkdir -p /run/sshd; key=/run/spaced/ssh_host_key\n"
    "[ -f $key ] || { ssh-keygen -qt ed25519 -N '' -f $key.$$ </dev/null >&2; "
    "mv -n $key.$$ $key; rm -f $key.$$*; }\n"
    "exec env RES_OPTIONS=attempts:0 "
    "\"$sshd\" -ie -f /dev/null -h $key -oLogLevel=ERROR -oUsePAM=yes "
    "-oPermitRootLogin=yes -oAuthorizedKeysFile=none "
    "-oAuthorizedKeysCommand='/bin/echo %t %k' "
    "-oAuthorizedKeysCommandUser=root -oSubsystem='sftp internal-sftp' "
    "-oClientAliveInterval=60 -oClientAliveCountMax=30 -oPrintMotd=no "
    "-oSetEnv=\"$(awk 'BEGIN { for (name in ENVIRON) "
    "if (name !~ /^(HOME|USER|LOGNAME|SHELL|TERM|PWD|OLDPWD|SHLVL|_)$/) { "
    "pair = name \"=\" ENVIRON[name]; gsub(/[\\\\\"]/, \"\\\\\\\\&\", pair); "
    "printf \"\\\"%s\\\" \", pair } }')\"";

static const char *const fixed_settings[] = { "IdentitiesOnly yes",
	"IdentityAgent none", "PreferredAuthentications publickey",
	"ForwardAgent no", "ForwardX11 no", "StrictHostKeyChecking no",
	"UserKnownHostsFile /dev/null", "UpdateHostKeys no", "LogLevel ERROR" };

/* The user, the key and the proxy come before the fixed ones. */
#define SETTINGS (3 + nitems(fixed_settings))

/* ssh_config(5), and the shell that runs its proxy, give these a meaning. */
static int
is_plain(const char *text)
{
	if (text_is_printable(text) && strpbrk(text, "\"'\\%$") == NULL)
		return (1);
	log_warnx("%s: ssh cannot be given a name with quotes, backslashes, "
		  "'%%' or '$'",
	    text);
	return (0);
}

static int
make_key(char *path)
{
	char *argv[] = { "ssh-keygen", "-qt", "ed25519", "-N", "", "-C",
		"spaced", "-f", path, NULL };
	pid_t pid;

	if ((errno = posix_spawnp(&pid, *argv, NULL, NULL, argv, environ)) !=
	    0) {
		log_warn(
		    "cannot run ssh-keygen, of the package openssh-client");
		return (-1);
	}
	waitpid(pid, NULL, 0);
	return (access(path, R_OK));
}

/* ssh will not go on without a key, so one is made.  Returns it, or NULL. */
static char *
find_key(void)
{
	const char *home = getenv("HOME");
	char *folder, *path;

	if (home == NULL || *home != '/') {
		log_warnx("HOME must name your home folder");
		return (NULL);
	}
	folder = xasprintf("%s/.ssh", home);
	path = xasprintf("%s/" KEY_FILE, folder);
	mkdir(folder, 0700);
	free(folder);
	if (is_plain(path) && (access(path, R_OK) == 0 || make_key(path) == 0))
		return (path);
	free(path);
	return (NULL);
}

/* Editors start ssh in any folder, and with any PATH.  Returns NULL or text. */
static char *
proxy_command(const struct args *args)
{
	const char *client = args->options[OPT_CLIENT].text;
	char *self = realpath("/proc/self/exe", NULL), *here = getcwd(NULL, 0);
	char *socket, *command = NULL;

	if (self == NULL || (here == NULL && *client_socket() != '/'))
		fatal("cannot find this program or its folder");
	socket = *client_socket() == '/' ?
	    xstrdup(client_socket()) :
	    xasprintf("%s/%s", here, client_socket());
	if (is_plain(self) && is_plain(socket) &&
	    (client == NULL || is_plain(client)))
		command = xasprintf(
		    "ProxyCommand '%s' -s '%s' %s%s%sssh --stdio -- '%%n'",
		    self, socket, client != NULL ? "--client '" : "",
		    client != NULL ? client : "", client != NULL ? "' " : "");
	free(self);
	free(here);
	free(socket);
	return (command);
}

/* Returns 0, and then the caller frees each; or FAILED. */
static int
make_settings(
    const struct args *args, const char *user, char *settings[SETTINGS])
{
	char *key;

	if (args_has(args, OPT_USER))
		user = args->options[OPT_USER].text;
	if (user[strspn(user, "0123456789")] == '\0' ||
	    strchr(user, ':') != NULL) {
		log_warnx(
		    "ssh needs an account's name, not %s; give one with -u",
		    user);
		return (FAILED);
	}
	if (!is_plain(user) || (key = find_key()) == NULL)
		return (FAILED);
	if ((settings[0] = proxy_command(args)) != NULL) {
		settings[1] = xasprintf("User \"%s\"", user);
		settings[2] = xasprintf("IdentityFile \"%s\"", key);
		for (size_t i = 0; i < nitems(fixed_settings); i++)
			settings[3 + i] = xstrdup(fixed_settings[i]);
	}
	free(key);
	return (settings[0] != NULL ? 0 : FAILED);
}

/*
 * ssh hangs up on its proxy as it ends.  Neither that nor a closed output is
 * passed on as a signal, which would also end what the login left running.
 */
static int
serve(const char *host)
{
	size_t len = strlen(host), stem = len - MIN(len, strlen(SUFFIX));
	char *name = xasprintf(
	    "%.*s", (int)(strcmp(host + stem, SUFFIX) == 0 ? stem : len), host);
	struct buf request = client_about(name);
	int stream;

	free(name);
	attr_add_string(&request, A_ARG, "/bin/sh");
	attr_add_string(&request, A_ARG, "-c");
	attr_add_string(&request, A_ARG, server_script);
	attr_add_string(&request, A_USER, "0");
	attr_add_number(&request, A_STDIN, 1);
	signal(SIGHUP, SIG_IGN);
	if ((stream = client_stream(CTL_EXEC, &request, NULL)) == -1)
		return (client_failed());
	return (session_run(stream, SESSION_STDIN | SESSION_ATTACHED, 0));
}

static int
start_ssh(const struct args *args, const json_t *sandbox)
{
	char *settings[SETTINGS], **argv, **p, *host;

	if (make_settings(args, record_text_or(sandbox, "user", "root"),
		settings) == FAILED)
		return (FAILED);
	p = argv = xcalloc(2 * SETTINGS + args->count + 6, sizeof(*argv));
	*p++ = "ssh";
	*p++ = "-F/dev/null";
	if (args_has(args, OPT_TTY))
		*p++ = "-t";
	for (size_t i = 0; i < SETTINGS; i++) {
		*p++ = "-o";
		*p++ = settings[i];
	}
	*p++ = "--";
	*p++ = host = xasprintf("%s" SUFFIX, field_text(sandbox, "id"));
	memcpy(p, args->words + 1, (args->count - 1) * sizeof(*p));
	execvp(*argv, argv);
	log_warn("cannot run ssh, of the package openssh-client");
	for (size_t i = 0; i < SETTINGS; i++)
		free(settings[i]);
	free(host);
	free(argv);
	return (FAILED);
}

int
command_ssh(const struct args *args)
{
	struct buf request;
	json_t *sandbox;
	int status;

	if (args_has(args, OPT_STDIO))
		return (serve(args->words[0]));
	request = client_about(args->words[0]);
	if ((sandbox = client_json(CTL_SHOW, &request)) == NULL)
		return (client_failed());
	status = start_ssh(args, sandbox);
	json_decref(sandbox);
	return (status);
}

/* A host's name may be a stranger's, as in a submodule, and goes to a shell. */
int
command_ssh_config(const struct args *args)
{
	static const char heading[] = "Host *" SUFFIX " \"!*'*\"\n";
	char *settings[SETTINGS];
	struct buf text = { 0 };
	json_t *object;

	if (make_settings(args, "root", settings) == FAILED)
		return (FAILED);
	buf_add_text(&text, heading);
	for (size_t i = 0; i < SETTINGS; i++) {
		buf_add(&text, "\t", 1);
		buf_add(&text, settings[i], strlen(settings[i]));
		buf_add(&text, "\n", 1);
		free(settings[i]);
	}
	if (args_has(args, OPT_JSON)) {
		output_json(
		    object = json_pack("{ss%}", "config", text.data, text.len));
		json_decref(object);
	} else
		fwrite(text.data, 1, text.len, stdout);
	buf_free(&text);
	return (0);
}
