/*
 * Gather the engine's variables, so that copying their first values back makes
 * a new engine without a new process.  This also leaves op_rules writable.
 */
SECTIONS {
	.engine : ALIGN(64) {
		engine_data = .;
		*/spaced/engine/*.o(.data .data.* .bss .bss.*)
		. = ALIGN(64);
		engine_data_end = .;
	}
} INSERT AFTER .data;
