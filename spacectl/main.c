/*
 * spacectl, the client.  It has its user's privilege and trusts the daemon.
 * What a guest says is read by a confined child: see reader.h.
 */

#include <sys/random.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "client.h"
#include "commands.h"
#include "output.h"

/* Else a socket could take the number, and be sent a command's output. */
static void
fill_standard_descriptors(void)
{
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) == -1 && open("/dev/null", O_RDWR) != fd)
			fatal("/dev/null");
}

/* Left to themselves, these libraries make calls that a reader may not. */
static void
prepare_libraries(void)
{
	static char buffer[BUFSIZ];
	size_t seed = 0;

	setvbuf(stdout, buffer, _IOFBF, sizeof(buffer));
	if (getrandom(&seed, sizeof(seed), GRND_INSECURE) == -1)
		fatal("getrandom");
	json_object_seed(seed | 1);
}

static int
dispatch(const struct args *args)
{
	if (args_has(args, OPT_HELP))
		return (command_help(args));
	if (args_has(args, OPT_VERSION)) {
		printf("spacectl %s\n", VERSION);
		return (0);
	}
	client_init(
	    args->options[OPT_SOCKET].text, args->options[OPT_CLIENT].text);
	return (args->command->fn(args));
}

static int
failure_status(const struct command *command)
{
	if (command == NULL || command->kind == COMMAND_PLAIN)
		return (EXIT_FAILURE);
	return (command->kind == COMMAND_TESTS ? EXIT_USAGE : EXIT_SPACED);
}

int
main(int argc, char **argv)
{
	struct args args;
	int status;

	log_init("spacectl", 0);
	fill_standard_descriptors();
	prepare_libraries();
	if (args_parse(&args, commands, argv + (argc > 0)) == -1)
		status = args_misuse(&args, args.why);
	else
		status = dispatch(&args);
	if (output_flush() == -1 || status == FAILED)
		status = failure_status(args.command);
	args_free(&args);
	return (status);
}
