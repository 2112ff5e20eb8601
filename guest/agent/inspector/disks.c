/* An inspector's mounts.  Runs as the guest's root. */

#include <sys/mount.h>

#include <unistd.h>

#include "base/util.h"
#include "proto/agent.h"
#include "../boot.h"
#include "../volume.h"
#include "disks.h"

#define VOLUME "/volume"

/*
 * ext4 passes over a folder's corrupt block without an error.  With this, the
 * VM ends instead, and its last words are the reason that the client gets.
 */
#define OPTIONS "errors=panic,noinit_itable,no_prefetch_block_bitmaps"

#define FLAGS (MS_INERT | MS_NOATIME)

const char *
disks_mount_volume(const struct attrs *request UNUSED)
{
	char drive[BOOT_DRIVE_SIZE];

	if (volume_format(boot_drive(drive, DRIVE_FIRST_VOLUME)) == -1 ||
	    boot_mount(drive, VOLUME, "ext4", FLAGS, "discard," OPTIONS) ==
		-1 ||
	    volume_open_up(VOLUME, NULL) == -1 || chroot(VOLUME) == -1 ||
	    chdir("/") == -1)
		return ("it");
	return (NULL);
}
