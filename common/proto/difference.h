#ifndef DIFFERENCE_H
#define DIFFERENCE_H

/* An AGENT_DIFFERENCE: how a file differs between two snapshots. */

#include <jansson.h>

#include "ipc/attr.h"

/*
 * Its STATUS.  Its MODE, UID and GID are the later file's, unless that was
 * removed.  A changed file also has OLD_MODE, OLD_UID and OLD_GID.
 */
enum difference { DIFFERENCE_ADDED, DIFFERENCE_CHANGED, DIFFERENCE_REMOVED };

/* Its ASPECTS, if it was changed.  A new type comes alone. */
#define ASPECT_TYPE	  0x01
#define ASPECT_CONTENTS	  0x02 /* or a link's target, or a device's number */
#define ASPECT_MODE	  0x04
#define ASPECT_OWNER	  0x08
#define ASPECT_ATTRIBUTES 0x10 /* extended ones, such as ACLs */

/*
 * The object that spacectl(1) describes under diff, or NULL if the list makes
 * no sense.
 */
json_t *difference_json(const struct attrs *list);

#endif
