/* What an agent sends to spacectl.  The first byte picks the operation. */

#include <sys/mman.h>
#include <sys/socket.h>

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/util.h"
#include "../../spacectl/diff.h"
#include "../../spacectl/guest.h"
#include "../../spacectl/reader.h"

#define INPUT_MAX (64 << 10) /* what a socket surely holds */

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Only the relay may print a guest's bytes as they are. */
static void
check_printable(int fd)
{
	unsigned char chunk[4096];
	ssize_t n;

	lseek(fd, 0, SEEK_SET);
	while ((n = read(fd, chunk, sizeof(chunk))) > 0)
		while (n-- > 0)
			if (chunk[n] < ' ' && chunk[n] != '\n' &&
			    chunk[n] != '\t')
				abort();
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static int (*const tasks[])(int, const void *) = { guest_relay,
		guest_print_pid, guest_print_processes, guest_expect_ok,
		diff_print_list, diff_print_patch };

	static const int borrowed[] = { STDOUT_FILENO, STDERR_FILENO };
	int saved[nitems(borrowed)], pair[2], out, json, status;
	size_t task;

	if (size == 0 || size > INPUT_MAX)
		return (0);
	task = data[0] % nitems(tasks);
	json = data[0] >> 7 || tasks[task] == diff_print_patch;
	/* Give the reports somewhere to go. */
	while (fcntl(READER_PEER, F_GETFD) == -1)
		if (open("/dev/null", O_WRONLY) == -1)
			abort();
	if ((out = memfd_create("output", 0)) == -1 ||
	    socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == -1 ||
	    write_all(pair[0], data + 1, size - 1) == -1)
		abort();
	close(pair[0]);

	for (size_t i = 0; i < nitems(borrowed); i++) {
		saved[i] = dup(borrowed[i]);
		dup2(out, borrowed[i]);
	}
	status = tasks[task](pair[1], &json);
	fflush(stdout);
	for (size_t i = 0; i < nitems(borrowed); i++) {
		dup2(saved[i], borrowed[i]);
		close(saved[i]);
	}

	if (status < LOST || status > UINT8_MAX)
		abort();
	if (tasks[task] != guest_relay)
		check_printable(out);
	close(pair[1]);
	close(out);
	return (0);
}
