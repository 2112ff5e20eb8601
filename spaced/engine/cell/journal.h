#ifndef JOURNAL_H
#define JOURNAL_H

/* From now on, empty the database's journal when that holds nobody up. */
void journal_start(void);

#endif
