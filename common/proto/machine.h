#ifndef MACHINE_H
#define MACHINE_H

/*
 * What a VM is made of.  Files are given by number, never by path: a pin is
 * engine/pins/NUMBER in the state folder, a layer engine/snapshots/NUMBER/.
 */

#include <inttypes.h>

#include "config/config.h"

#define PIN_FORMAT "%016" PRIx64
#define ID_FORMAT  "%012" PRIx64 /* of sandboxes and snapshots */
#define ID_SIZE	   17

#define MACHINE_SIZE_MAX ((uint64_t)1 << 50) /* of memory or disk */

struct machine {
	uint64_t memory, disk; /* bytes */
	uint32_t cpus;
	uint32_t accel; /* ACCEL_KVM or ACCEL_EMULATE */
	uint64_t kernel, initramfs, image;
	uint64_t nvolumes, volumes[VOLUMES_MAX];
	uint64_t drops_flushes; /* its template is not durable */
	uint64_t lacks_balloon; /* it was saved by a QEMU that had none */
	uint64_t is_inspector;	/* its kernel is given INSPECTOR_OPTION */

	/* The sizes of its attachments, which are disks for clients' volumes.
	 */
	uint64_t nattached, attached[VOLUMES_MAX];
};

/* The most layers that a disk or a memory is made of. */
#define DEPTH_MAX 64

/* The files of a layer, and of a cell, whose drive or VMM writes them. */
enum part { PART_DISK, PART_MEMORY, PART_STATE, PART_MARKS, PARTS };

/* So many parts, the first, are made of blocks and kept in layers. */
#define LAYERED 2

/* A cell's drives are numbered: those parts, and then its attachments. */
#define CELL_DRIVES	    (LAYERED + VOLUMES_MAX)
#define ATTACHMENT_DRIVE(i) (LAYERED + (i))

/* The layer that an attachment is kept as, when its cell's disk is as layer. */
static inline uint64_t
attachment_layer(uint64_t layer, size_t i)
{
	return (layer ^ (i + 1));
}

static inline uint64_t
drive_size(const struct machine *m, unsigned int drive)
{
	if (drive >= LAYERED)
		return (m->attached[drive - LAYERED]);
	return (drive == PART_DISK ? m->disk : m->memory);
}

static inline const char *
part_name(enum part part)
{
	return ((const char *const[]){
	    "disk", "memory", "state", "disk.marks" }[part]);
}

/* Beside a layer's disk and memory; see layer/layer.h. */
static inline const char *
index_name(enum part part)
{
	return (part == PART_DISK ? "disk.index" : "memory.index");
}

/* Beside those of format 1: their hashes, by the chunk. */
static inline const char *
sums_name(enum part part)
{
	return (part == PART_DISK ? "disk.sums" : "memory.sums");
}

#endif
