/* A cell's files.  Paths are relative to the state folder. */

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/util.h"
#include "confine/uids.h"
#include "proto/monitor.h"
#include "folder.h"

#define CONTROL FOLDER_MONITOR "/" MONITOR_CONTROL_PATH
#define CONSOLE FOLDER_MONITOR "/" MONITOR_CONSOLE_PATH
#define SERIAL	"serial"

const char *
folder_path(char path[FOLDER_PATH_SIZE], unsigned int cell, const char *file)
{
	snprintf(path, FOLDER_PATH_SIZE, "cells/%u/%s", cell, file);
	return (path);
}

int
folder_open(unsigned int cell, const char *file, int flags)
{
	char path[FOLDER_PATH_SIZE];

	return (open_beneath(AT_FDCWD, folder_path(path, cell, file), flags,
	    flags & O_CREAT ? 0600 : 0));
}

static int
make_part(unsigned int cell, enum part part, uint64_t size, uid_t owner)
{
	int fd, rv;

	if ((fd = folder_open(
		 cell, part_name(part), O_WRONLY | O_CREAT | O_EXCL)) == -1)
		return (-1);
	rv = ftruncate(fd, size) == -1 ? -1 : fchown(fd, owner, owner);
	fd_close(&fd);
	return (rv);
}

static int
store_serial(unsigned int cell, uint64_t serial)
{
	int fd, rv;

	if ((fd = folder_open(cell, SERIAL, O_WRONLY | O_CREAT | O_EXCL)) == -1)
		return (-1);
	rv = write_all(fd, &serial, sizeof(serial));
	fd_close(&fd);
	return (rv);
}

/*
 * Give the cell a second name for a snapshot's disk.  The engine owns the
 * first, so the file is examined by the new one, which it cannot change.
 */
static int
link_disk(unsigned int cell, uint64_t snapshot, uid_t engine, uid_t owner)
{
	char from[FOLDER_PATH_SIZE], to[FOLDER_PATH_SIZE];
	struct stat st;
	int folder, rv;

	snprintf(from, sizeof(from), "engine/snapshots/" ID_FORMAT, snapshot);
	folder_path(to, cell, part_name(PART_DISK));
	if ((folder = open_beneath(AT_FDCWD, from, O_PATH, 0)) == -1)
		return (-1);
	rv = linkat(folder, part_name(PART_DISK), AT_FDCWD, to, 0);
	fd_close(&folder);
	if (rv == -1)
		return (-1);
	if (lstat(to, &st) == 0 && S_ISREG(st.st_mode) && st.st_nlink == 2 &&
	    st.st_uid == engine)
		return (lchown(to, owner, owner));
	unlink(to);
	errno = EBUSY;
	return (-1);
}

static int
make_disk(unsigned int cell, const struct vmmd_create *c, uid_t uid_base)
{
	uid_t vmm = cell_uid(uid_base, cell, UID_VMM);

	if (c->disk_of != 0)
		return (
		    link_disk(cell, c->disk_of, uid_base + UID_ENGINE, vmm));
	return (make_part(cell, PART_DISK, c->machine.disk, vmm));
}

int
folder_create(unsigned int cell, const struct vmmd_create *c, int has_memory,
    uid_t uid_base)
{
	uid_t vmm = cell_uid(uid_base, cell, UID_VMM);
	char path[FOLDER_PATH_SIZE];

	/* The console is the monitor's to read, and the VMM's group writes it.
	 */
	if (mkdir(folder_path(path, cell, ""), 0700) == -1 ||
	    mkdir(folder_path(path, cell, FOLDER_MONITOR), 0755) == -1 ||
	    mkfifo(folder_path(path, cell, CONSOLE), 0620) == -1 ||
	    lchown(path, cell_uid(uid_base, cell, UID_MONITOR), vmm) == -1 ||
	    store_serial(cell, c->serial) == -1 ||
	    make_disk(cell, c, uid_base) == -1 ||
	    make_part(cell, PART_STATE, 0, vmm) == -1)
		return (-1);
	return (has_memory ?
		make_part(cell, PART_MEMORY, c->machine.memory, vmm) :
		0);
}

static int
remove_entry(unsigned int cell, const char *name)
{
	char path[FOLDER_PATH_SIZE];

	if (remove(folder_path(path, cell, name)) == -1 && errno != ENOENT)
		return (-1);
	return (0);
}

/* Leave only the disk, and the serial that says whose it is. */
static int
strip(unsigned int cell)
{
	const char *entries[] = { CONTROL, CONSOLE, FOLDER_MONITOR,
		part_name(PART_MEMORY), part_name(PART_STATE) };

	for (size_t i = 0; i < nitems(entries); i++)
		if (remove_entry(cell, entries[i]) == -1)
			return (-1);
	return (0);
}

int
folder_remove(unsigned int cell, uid_t uid_base)
{
	uid_t engine = uid_base + UID_ENGINE;
	char disk[FOLDER_PATH_SIZE];
	struct stat st;

	/* A disk that is still a snapshot's too goes back to the engine. */
	folder_path(disk, cell, part_name(PART_DISK));
	if (lstat(disk, &st) == 0 && st.st_nlink > 1 &&
	    lchown(disk, engine, engine) == -1)
		return (-1);
	if (remove_entry(cell, SERIAL) == -1 || strip(cell) == -1 ||
	    remove_entry(cell, part_name(PART_DISK)) == -1)
		return (-1);
	return (remove_entry(cell, ""));
}

/* Sync fd and close it.  It may be the -1 of a failed open. */
static int
sync_and_close(int fd)
{
	int rv = fd == -1 ? -1 : fsync(fd);

	fd_close(&fd);
	return (rv);
}

static int
open_folder(const char *path)
{
	return (open_beneath(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, 0));
}

int
folder_sync(unsigned int cell)
{
	const char *entries[] = { part_name(PART_DISK), SERIAL, "" };

	for (size_t i = 0; i < nitems(entries); i++)
		if (sync_and_close(folder_open(cell, entries[i], O_RDONLY)) ==
		    -1)
			return (-1);
	return (sync_and_close(open_folder("cells")));
}

/* The engine owns the folder of snapshots, so no link in it is followed. */
int
folder_keep(unsigned int cell, uint64_t snapshot, uid_t uid_base)
{
	uid_t engine = uid_base + UID_ENGINE;
	char path[FOLDER_PATH_SIZE], id[ID_SIZE];
	int folder, snapshots = -1, rv = -1;

	/* An earlier try may have been killed after its rename. */
	if ((folder = folder_open(cell, "", O_RDONLY | O_DIRECTORY)) == -1)
		return (errno == ENOENT ? 0 : -1);

	/* A disk that cannot be synced is still better than none. */
	if (folder_sync(cell) == -1)
		log_warn("cell %u: cannot sync its disk", cell);
	snprintf(id, sizeof(id), ID_FORMAT, snapshot);
	folder_path(path, cell, part_name(PART_DISK));
	if (strip(cell) == -1 ||
	    (lchown(path, engine, engine) == -1 && errno != ENOENT) ||
	    fchown(folder, engine, engine) == -1 ||
	    (snapshots = open_folder("engine/snapshots")) == -1 ||
	    renameat(AT_FDCWD, folder_path(path, cell, ""), snapshots, id) ==
		-1)
		goto out;
	unlinkat(folder, SERIAL, 0);
	if (fsync(folder) == 0 && fsync(snapshots) == 0)
		rv = sync_and_close(open_folder("cells"));
out:
	fd_close(&snapshots);
	fd_close(&folder);
	return (rv);
}

int
folder_listen(unsigned int cell, uid_t uid_base)
{
	uid_t monitor = cell_uid(uid_base, cell, UID_MONITOR);
	struct sockaddr_un sun = { AF_UNIX };
	int fd;

	folder_path(sun.sun_path, cell, CONTROL);
	if ((fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) != -1 &&
	    (bind(fd, (struct sockaddr *)&sun, sizeof(sun)) == -1 ||
		lchown(sun.sun_path, monitor, monitor) == -1 ||
		listen(fd, 4) == -1))
		fd_close(&fd);
	return (fd);
}

uint64_t
folder_serial(unsigned int cell)
{
	uint64_t serial;
	int fd = folder_open(cell, SERIAL, O_RDONLY);

	if (fd == -1 || read(fd, &serial, sizeof(serial)) != sizeof(serial))
		serial = 0;
	fd_close(&fd);
	return (serial);
}

uint64_t
folder_disk_used(unsigned int cell)
{
	char path[FOLDER_PATH_SIZE];
	uint64_t blocks = 0;
	struct stat st;

	for (enum part part = 0; part < PARTS; part++)
		if (stat(folder_path(path, cell, part_name(part)), &st) == 0)
			blocks += st.st_blocks;
	return (blocks * 512);
}
