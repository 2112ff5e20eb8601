// What the console uses of the libraries that Debian ships without types.

declare module "*.css";

declare module "emulator" {
  export interface Emulator {
    terminal: {
      rows: number;
      cols: number;
      write(text: string): void;
      focus(): void;
      dispose(): void;
      attachCustomKeyEventHandler(handler: (event: KeyboardEvent) => boolean): void;
    };
    fit(): void;
  }
  export function openEmulator(
    element: HTMLElement,
    options: object,
    onInput: (text: string) => void,
  ): Emulator;
}

declare module "chart.js" {
  export class Chart {
    static register(...parts: unknown[]): void;
    constructor(canvas: HTMLCanvasElement, config: object);
    destroy(): void;
  }
  export const Filler: unknown;
  export const LinearScale: unknown;
  export const LineController: unknown;
  export const LineElement: unknown;
  export const PointElement: unknown;
  export const Tooltip: unknown;
}
