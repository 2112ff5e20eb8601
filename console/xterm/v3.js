// xterm.js 3, which Debian 12 has, behind the interface in lib/modules.d.ts.
import { Terminal } from "xterm";
import { fit } from "xterm/lib/addons/fit/fit";
import "xterm/lib/xterm.css";

export function openEmulator(element, options, onInput) {
  const terminal = new Terminal({ ...options, rendererType: "dom" });
  terminal.open(element);
  // This element passes its focus to the text area within, so Shift+Tab would never get past it.
  terminal.element.tabIndex = -1;
  terminal.on("data", onInput);
  return { terminal, fit: () => fit(terminal) };
}
