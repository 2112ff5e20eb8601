#ifndef HELPERLOG_H
#define HELPERLOG_H

/* Copy lines from fd, a pipe that it keeps, to the daemon's log. */
void helperlog_relay(int fd);

#endif
