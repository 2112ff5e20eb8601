import {
  Chart,
  Filler,
  LinearScale,
  LineController,
  LineElement,
  PointElement,
  Tooltip,
} from "chart.js";
import { useEffect, useRef } from "react";
import { clock, size } from "../lib/format";
import type { Sample } from "../lib/types";

Chart.register(Filler, LinearScale, LineController, LineElement, PointElement, Tooltip);

export interface Measure {
  name: string;
  used(sample: Sample): number;
  most(sample: Sample): number;
  show(amount: number): string;
}

export const MEASURES: Measure[] = [
  { name: "Processor", used: (s) => s.busy, most: () => 100, show: (n) => `${Math.round(n)}%` },
  { name: "Memory", used: (s) => s.memory_used, most: (s) => s.memory, show: size },
  { name: "Disk", used: (s) => s.disk_used, most: (s) => s.disk, show: size },
];

// These read as well on a dark page as on a light one.
const LINE = "#6481f0";
const FILL = "#6481f026";
const GRID = "#8a93a626";
const TEXT = "#7d8699";

export function Plot(props: { samples: Sample[]; measure: Measure; isSmall?: boolean }) {
  const { samples, measure, isSmall = false } = props;
  const canvas = useRef<HTMLCanvasElement>(null);

  useEffect(() => {
    const last = samples[samples.length - 1];
    if (!canvas.current || !last) return;
    const data = samples.map((sample) => ({ x: sample.time, y: measure.used(sample) }));
    if (data.length === 1) data.unshift({ x: last.time - 5000, y: measure.used(last) });
    const most = measure.most(last);
    const axis = { type: "linear", display: !isSmall, grid: { color: GRID, drawBorder: false } };
    const chart = new Chart(canvas.current, {
      type: "line",
      data: { datasets: [{ data, borderColor: LINE, backgroundColor: FILL, fill: true }] },
      options: {
        animation: false,
        maintainAspectRatio: false,
        elements: { point: { radius: 0 }, line: { borderWidth: 1.5 } },
        layout: { padding: 1 },
        interaction: { mode: "index", intersect: false },
        events: isSmall ? [] : undefined,
        scales: {
          x: {
            ...axis,
            bounds: "data",
            grid: { display: false },
            ticks: { color: TEXT, count: 2, align: "inner", maxRotation: 0, callback: clock },
          },
          y: {
            ...axis,
            min: 0,
            max: most,
            ticks: { color: TEXT, count: 3, callback: measure.show },
          },
        },
        plugins: {
          tooltip: {
            displayColors: false,
            callbacks: {
              title: (items: { parsed: { x: number } }[]) => clock(items[0]?.parsed.x ?? 0),
              label: (item: { parsed: { y: number } }) => measure.show(item.parsed.y),
            },
          },
        },
      },
    });
    return () => chart.destroy();
  }, [samples, measure, isSmall]);

  return (
    <div className={isSmall ? "plot small" : "plot"}>
      <canvas ref={canvas} role="img" aria-label={`${measure.name} over time`} />
    </div>
  );
}
