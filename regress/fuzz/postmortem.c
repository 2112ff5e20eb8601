/* A dead guest's console, which becomes a reason in logs and on terminals. */

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "cell/postmortem.h"

#define REASON_MAX 2048

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);

static void
check(char *reason)
{
	if (!text_is_printable(reason) || strlen(reason) > REASON_MAX)
		abort();
	free(reason);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
	struct buf console = { 0 };

	buf_add(&console, data, len);
	check(postmortem("", &console));
	check(postmortem("its VMM exited with status 1", &console));
	if (postmortem_is_reboot("the VMM was killed", &console))
		abort();
	check(postmortem_last_line(&console));
	buf_free(&console);
	return (0);
}
