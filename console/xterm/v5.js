// xterm.js 5, which Debian 13 has, behind the interface in lib/modules.d.ts.
import { Terminal } from "xterm";
import { FitAddon } from "xterm-addon-fit";
import "xterm/css/xterm.css";

export function openEmulator(element, options, onInput) {
  // A guest's hyperlinks lead nowhere.
  const terminal = new Terminal({ ...options, linkHandler: { activate() {} } });
  const addon = new FitAddon();
  terminal.loadAddon(addon);
  terminal.open(element);
  terminal.onData(onInput);
  return { terminal, fit: () => addon.fit() };
}
