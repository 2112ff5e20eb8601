/* What the saver may call, beyond the base list. */

#include <linux/fiemap.h>
#include <linux/fs.h>

#include "confine/confine.h"
#include "proto/saver.h"

const struct syscall_rule *const saver_syscalls = (const struct syscall_rule[]){
	ALLOW_IF(ioctl, 1, FICLONE),
	ALLOW_IF(ioctl, 1, FS_IOC_FIEMAP),
	ALLOW(newfstatat),
	ALLOW(fstatfs), /* to stay out of the reserve */
	ALLOW(lseek),
	ALLOW(pread64),
	ALLOW(pwrite64),
	ALLOW(ftruncate),
	ALLOW(fsync),
	SYSCALLS_END,
};
