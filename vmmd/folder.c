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
#include "layer/layer.h"
#include "proto/monitor.h"
#include "folder.h"

#define CONSOLE FOLDER_MONITOR "/" MONITOR_CONSOLE_PATH
#define SERIAL	"serial"

static const char *const pid_files[LAYERED] = { "disk.pid", "memory.pid" };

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

const char *
folder_socket(enum part part)
{
	return (part == PART_DISK ? "disk.sock" : "memory.sock");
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
store_number(unsigned int cell, const char *name, uint64_t number)
{
	int fd, rv;

	if ((fd = folder_open(cell, name, O_WRONLY | O_CREAT | O_EXCL)) == -1)
		return (-1);
	rv = write_all(fd, &number, sizeof(number));
	fd_close(&fd);
	return (rv);
}

int
folder_create(unsigned int cell, const struct vmmd_create *c, int has_memory,
    uid_t uid_base)
{
	uid_t vmm = cell_uid(uid_base, cell, UID_VMM);
	uid_t drive = cell_uid(uid_base, cell, UID_DRIVE);
	char path[FOLDER_PATH_SIZE];

	/* The console is the monitor's to read, and the VMM's group writes it.
	 */
	if (mkdir(folder_path(path, cell, ""), 0700) == -1 ||
	    mkdir(folder_path(path, cell, FOLDER_MONITOR), 0755) == -1 ||
	    mkfifo(folder_path(path, cell, CONSOLE), 0620) == -1 ||
	    lchown(path, cell_uid(uid_base, cell, UID_MONITOR), vmm) == -1 ||
	    store_number(cell, SERIAL, c->serial) == -1 ||
	    make_part(cell, PART_DISK, c->machine.disk, drive) == -1 ||
	    make_part(cell, PART_MARKS, c->machine.disk / BLOCK_SIZE, drive) ==
		-1 ||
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
	const char *entries[] = { FOLDER_CONTROL, CONSOLE, FOLDER_MONITOR,
		folder_socket(PART_DISK), folder_socket(PART_MEMORY),
		pid_files[PART_DISK], pid_files[PART_MEMORY],
		part_name(PART_MEMORY), part_name(PART_STATE) };

	for (size_t i = 0; i < nitems(entries); i++)
		if (remove_entry(cell, entries[i]) == -1)
			return (-1);
	return (0);
}

int
folder_remove(unsigned int cell)
{
	if (remove_entry(cell, SERIAL) == -1 || strip(cell) == -1 ||
	    remove_entry(cell, part_name(PART_DISK)) == -1 ||
	    remove_entry(cell, part_name(PART_MARKS)) == -1)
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
	const char *entries[] = { part_name(PART_MARKS), part_name(PART_DISK),
		SERIAL, "" };

	/* A cell of format 1 has no marks. */
	for (size_t i = 0; i < nitems(entries); i++)
		if (sync_and_close(folder_open(cell, entries[i], O_RDONLY)) ==
			-1 &&
		    (i > 0 || errno != ENOENT))
			return (-1);
	return (sync_and_close(open_folder("cells")));
}

static int
hand_over(unsigned int cell, enum part part, uid_t owner)
{
	char path[FOLDER_PATH_SIZE];

	folder_path(path, cell, part_name(part));
	return (lchown(path, owner, owner) == -1 && errno != ENOENT ? -1 : 0);
}

/* The engine owns the folder of snapshots, so no link in it is followed. */
int
folder_keep(unsigned int cell, uint64_t layer, uid_t uid_base)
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
	snprintf(id, sizeof(id), ID_FORMAT, layer);
	if (strip(cell) == -1 || hand_over(cell, PART_DISK, engine) == -1 ||
	    hand_over(cell, PART_MARKS, engine) == -1 ||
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
folder_listen(unsigned int cell, const char *name, uid_t owner)
{
	struct sockaddr_un sun = { AF_UNIX };
	int fd;

	folder_path(sun.sun_path, cell, name);
	if ((fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) != -1 &&
	    (bind(fd, (struct sockaddr *)&sun, sizeof(sun)) == -1 ||
		lchown(sun.sun_path, owner, owner) == -1 ||
		listen(fd, 4) == -1))
		fd_close(&fd);
	return (fd);
}

int
folder_dial(unsigned int cell, const char *name)
{
	struct sockaddr_un sun = { AF_UNIX };
	int fd;

	folder_path(sun.sun_path, cell, name);
	if ((fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
		 0)) != -1 &&
	    connect(fd, (struct sockaddr *)&sun, sizeof(sun)) == -1)
		fd_close(&fd);
	return (fd);
}

static uint64_t
load_number(unsigned int cell, const char *name)
{
	uint64_t number;
	int fd = folder_open(cell, name, O_RDONLY);

	if (fd == -1 || read(fd, &number, sizeof(number)) != sizeof(number))
		number = 0;
	fd_close(&fd);
	return (number);
}

uint64_t
folder_serial(unsigned int cell)
{
	return (load_number(cell, SERIAL));
}

int
folder_note_drive(unsigned int cell, enum part part, pid_t pid)
{
	return (store_number(cell, pid_files[part], pid));
}

int
folder_is_drive(unsigned int cell, pid_t pid)
{
	return (load_number(cell, pid_files[PART_DISK]) == (uint64_t)pid ||
	    load_number(cell, pid_files[PART_MEMORY]) == (uint64_t)pid);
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
