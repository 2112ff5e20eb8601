#ifndef TOOLBOX_H
#define TOOLBOX_H

/*
 * The toolbox holds what any image may need and few have.  It is an erofs file,
 * named after its hash, and alone in the initramfs's /toolbox:
 *
 *	bin/			guest/tool under each of its names
 *	bin/build, build.d/	guest/build, which a builder runs
 *	lib/modules/RELEASE/	the modules that are loaded on demand
 */

#define TOOLBOX_BIN "/run/spaced/bin"

/* In the initramfs, with the disk mounted.  The guest boots without it too. */
void toolbox_open(void);

/* In the guest's own root, once /proc and /run are mounted. */
void toolbox_attach(void);

#endif
