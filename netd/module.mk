$(call role,netd,$(wildcard netd/*.c),-levent_core -lnl-route-3 -lnl-3 -lnftables)
