#ifndef NAME_H
#define NAME_H

/*
 * How well a word that a client gave matches a sandbox or a snapshot, by its
 * whole name or by a prefix of its id.  The highest rank is the one meant, and
 * 0 is no match.  From the top:
 *
 *	4	the name of a live sandbox of the client's own
 *	3	the name of another client's live sandbox
 *	2	the id of a live sandbox; the name of an ended one of its own
 *	1	the id of an ended sandbox; the name of another client's
 *
 * Snapshots are ranked as ended sandboxes are.
 */
int name_rank(const char *word, const char *id, const char *name, int is_own,
    int is_alive);

#endif
