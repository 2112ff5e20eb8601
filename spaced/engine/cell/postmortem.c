/* Explaining a VM's end from its console, which the guest can fake. */

#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "core/value.h"
#include "cell/postmortem.h"

#define QUOTE_MAX 300
#define PANIC	  "Kernel panic - not syncing: "
#define AGENT	  "spaced-agent: "

/* The rest of the last line that holds mark, or NULL. */
static char *
after_last(const struct buf *console, const char *mark)
{
	const unsigned char *p, *end;
	size_t len = strlen(mark);

	for (size_t left = len; left <= console->len; left++) {
		p = console->data + console->len - left;
		if (memcmp(p, mark, len) != 0)
			continue;
		for (end = p + len;
		     end < p + left && *end != '\n' && *end != '\r';)
			end++;
		return (printable(p + len, end - p - len, QUOTE_MAX));
	}
	return (NULL);
}

static int
says(const struct buf *console, const char *mark)
{
	return (console->len > 0 &&
	    memmem(console->data, console->len, mark, strlen(mark)) != NULL);
}

int
postmortem_guest_gave_up(const struct buf *console)
{
	return (says(console, AGENT) || says(console, PANIC));
}

/* Only the console tells a reboot from a panic or a power-off. */
int
postmortem_is_reboot(const char *how, const struct buf *console)
{
	return (*how == '\0' && !says(console, PANIC) &&
	    (says(console, "reboot: Restarting system") ||
		says(console, "sysrq: Resetting")));
}

char *
postmortem_last_line(const struct buf *console)
{
	size_t start, end = console->len;

	while (end > 0 && console->data[end - 1] <= ' ')
		end--;
	if (end == 0)
		return (xstrdup(""));
	for (start = end; start > 0 && console->data[start - 1] != '\n';)
		start--;
	return (printable(console->data + start, end - start, QUOTE_MAX));
}

char *
postmortem(const char *how, const struct buf *console)
{
	char *quote, *reason;

	if ((quote = after_last(console, AGENT)) != NULL)
		reason = xasprintf("the guest's agent gave up: %s", quote);
	else if ((quote = after_last(console, PANIC)) != NULL)
		reason = xasprintf("guest kernel panic: %s", quote);
	else if (postmortem_is_reboot(how, console))
		reason = xstrdup("the guest rebooted");
	else if (*how == '\0')
		reason = xstrdup(says(console, "reboot: Power down") ?
			"the guest powered off" :
			"its VMM has exited");
	else {
		quote = postmortem_last_line(console);
		reason = xasprintf("%s%s%s", how, *quote ? ": " : "", quote);
	}
	free(quote);
	return (reason);
}
