# Every source in common/ is in the archive that all programs link; these test it.

$(call unit,attr)
$(call unit,buf)
$(call unit,config,,-lyaml -lpcre2-8 -lseccomp)
$(call unit,cpu)
$(call unit,ctl_error)
$(call unit,msg)
$(call unit,name)
$(call unit,peer,,-levent_core)
$(call unit,text)
$(call unit,units)

$(call fuzzer,attr)
$(call fuzzer,config,,-lyaml -lpcre2-8)
$(call fuzzer,msg,,-levent_core)
$(call fuzzer,sigsys,,-lseccomp)
$(call fuzzer,text)
$(call fuzzer,units)
