/* What the saver may call, beyond the base list. */

#include <fcntl.h>

#include "confine/confine.h"
#include "proto/saver.h"
#include "untouched.h"

const struct syscall_rule *const saver_syscalls = (const struct syscall_rule[]){
	ALLOW_IF(fallocate, 1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE),
	ALLOW_IF(ioctl, 1, SCAN_PAGEMAP),
	ALLOW(fstatfs), /* to stay out of the reserve */
	ALLOW(lseek),
	ALLOW(pread64),
	ALLOW(pwrite64),
	ALLOW(ftruncate),
	ALLOW(fsync),
	ALLOW_IF(sync_file_range, 3, SYNC_FILE_RANGE_WRITE),
	SYSCALLS_END,
};
