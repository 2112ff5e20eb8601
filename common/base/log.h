#ifndef LOG_H
#define LOG_H

#define PRINTF_LIKE(f, a) __attribute__((format(printf, f, a)))

#define LOG_F_VERBOSE 0x1 /* show log_debug() */
#define LOG_F_SYSLOG  0x2 /* standard error is a socket to the system log */

void log_init(const char *name, int flags);
int log_flags(void);

/* Control bytes are escaped, so a peer's text is safe as an argument. */
void log_debug(const char *, ...) PRINTF_LIKE(1, 2);
void log_info(const char *, ...) PRINTF_LIKE(1, 2);
void log_warn(const char *, ...) PRINTF_LIKE(1, 2);
void log_warnx(const char *, ...) PRINTF_LIKE(1, 2);
_Noreturn void fatal(const char *, ...) PRINTF_LIKE(1, 2);
_Noreturn void fatalx(const char *, ...) PRINTF_LIKE(1, 2);

#endif
