#ifndef DIFF_H
#define DIFF_H

/* The readers' tasks for an inspector's answer.  See struct reader_task. */

/* arg points to an int: whether to print JSON; whether to escape the patch. */
int diff_print_list(int stream, const void *json);
int diff_print_patch(int stream, const void *escapes);

#endif
