/* What a drive may call, beyond the base list. */

#include <fcntl.h>

#include "confine/confine.h"
#include "proto/drive.h"

const struct syscall_rule *const drive_syscalls = (const struct syscall_rule[]){
	ALLOW(accept4), /* a restarted engine */
	ALLOW(lseek),
	ALLOW(pread64),
	ALLOW(pwrite64),
	ALLOW(fdatasync),
	ALLOW_IF(sync_file_range, 3, SYNC_FILE_RANGE_WRITE),
	ALLOW_IF(fallocate, 1, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE),
	SYSCALLS_END,
};
