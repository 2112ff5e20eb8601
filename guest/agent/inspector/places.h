#ifndef PLACES_H
#define PLACES_H

/*
 * Where a boot would mount each part of a sandbox's files.  It follows links,
 * which the guest may have made, so a mount's path does not say that by itself.
 */

/*
 * Add the next mount, the root being the first.  shown is its top on each side,
 * or NULL where it cannot be read.  Returns the path without links at which
 * both sides have it, which is empty for the root.  If there is no such path,
 * it calls places_refuse() and returns path.
 */
const char *places_add(const char *path, const char *const shown[2]);

/* What a boot would mount at path cannot be compared, for that reason. */
void places_refuse(const char *path, const char *reason);

/* Why any list of changes could be incomplete, or NULL. */
const char *places_doubt(void);

#endif
