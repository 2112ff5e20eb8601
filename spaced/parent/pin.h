#ifndef PIN_H
#define PIN_H

#include "proto/parent.h"

/*
 * Fill in the number of the file pin->name in image_dir, or the reason that it
 * has none.  Unless pins is -1, keep the file in that folder.
 */
void pin_file(struct pin *pin, const char *image_dir, int pins);

#endif
