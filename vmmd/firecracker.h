#ifndef FIRECRACKER_H
#define FIRECRACKER_H

/*
 * The files in Firecracker's jail, besides /image, /volumeN and the cell's own
 * parts.  A snapshot records its drives' paths, so those are the same in all.
 */
#define FIRECRACKER_KERNEL	 "/kernel"
#define FIRECRACKER_INITRAMFS	 "/initramfs"
#define FIRECRACKER_SAVED_MEMORY "/saved/memory"
#define FIRECRACKER_SAVED_STATE	 "/saved/state"

#endif
