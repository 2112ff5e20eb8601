/* Telling which ranges of a VMM's memory need not be read. */

#include <sys/mman.h>
#include <sys/wait.h>

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "../../vmmd/saver/untouched.h"
#include "common.h"

#define HALF (4 * MIB)

static void
only_what_a_live_process_has_not_written_is_untouched(void **state UNUSED)
{
	int file = memfd_create("memory", 0), pagemap;
	volatile char *memory;
	uintptr_t at;
	char *path;
	pid_t child;

	assert_int_equal(ftruncate(file, 2 * HALF), 0);
	memory = mmap(
	    NULL, 2 * HALF, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
	assert_true(memory != MAP_FAILED);
	at = (uintptr_t)memory;
	if ((child = fork()) == 0) {
		memory[2 * HALF - 1] = memory[0];
		raise(SIGSTOP);
		_exit(0);
	}
	assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
	path = xasprintf("/proc/%d/pagemap", child);
	assert_true((pagemap = open(path, O_RDONLY)) != -1);
	free(path);

	/* A kernel before 6.7 cannot tell, and so nothing is skipped there. */
	assert_false(is_untouched(pagemap, at + HALF, HALF));
	assert_true(is_untouched(pagemap, at, HALF) || errno == ENOTTY);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	assert_false(is_untouched(pagemap, at + HALF, HALF));
}

int
main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(
		    only_what_a_live_process_has_not_written_is_untouched),
	};

	return (cmocka_run_group_tests(tests, NULL, NULL));
}
