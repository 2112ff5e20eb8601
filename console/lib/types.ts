// The daemon's answers, as far as the console reads them.

export interface Check {
  name: string;
  result: "ok" | "warn" | "fail";
  detail: string;
  fix: string | null;
}

export interface Session {
  client: string;
  expires: string;
  groups: string[];
  default_groups: string[];
  approves: string[];
  doctor?: { time: string; checks: Check[] };
}

export interface Sandbox {
  id: string;
  name: string | null;
  state: "starting" | "running" | "paused" | "saved" | "failed" | "ended";
  reason: string | null;
  template: string;
  groups: string[];
  labels: Record<string, string>;
  node: string;
  client: string;
  created: string;
  expires: string | null;
  cpus: number;
  memory: number;
  disk: number;
  source: string | null;
  history: boolean;
  no_writes: boolean;
  wakes?: boolean;
}

export interface SandboxPage {
  total: number;
  sandboxes: Sandbox[];
}

export interface Sample {
  time: number;
  busy: number;
  memory: number;
  memory_used: number;
  disk: number;
  disk_used: number;
}

/** A request through the gateway. */
export interface Target {
  method?: string | null;
  protocol?: string;
  host?: string | null;
  port?: number | null;
  path?: string | null;
  query?: string | null;
}

export interface Write extends Target {
  count: number;
}

export interface Step {
  step: number;
  time: string;
  kind: string;
  command: string;
  status: number | null;
  snapshot: string | null;
  error: string | null;
  writes: Write[];
}

export interface Difference {
  path: string;
  change: "added" | "changed" | "removed";
  type: string;
  aspects: string[];
  mode: string;
  owner: string;
  old_mode?: string;
  old_owner?: string;
  path_hex?: string;
}

export interface Approval extends Target {
  id: string;
  sandbox: string;
  name: string | null;
  client: string;
  created: string;
  rule: string;
  refs?: { ref: string; old: string; new: string }[];
}

export interface AuditEvent extends Target {
  seq: number;
  time: string;
  event: string;
  sandbox: string | null;
  client: string | null;
  reason?: string | null;
  verdict?: string;
  rule?: string | null;
  credential?: string;
  address?: string;
  count?: number;
  argv?: string[];
}

export interface Usage {
  sandboxes: number;
  memory: number;
  disk: number;
}

export interface Template {
  name: string;
  state: string;
  reason: string | null;
  pool: number;
  pool_max: number;
  wanted: number;
  standbys: number;
}

export interface Status {
  version: string;
  node: string;
  vmm: { driver: string; version: string; accel: string | null };
  limits: Usage;
  used: Usage;
  space: { size: number; free: number };
  templates: Template[];
  api: { scheme: string; domain: string | null };
  audit_error: string | null;
  accel_error: string | null;
  seccomp_error?: string;
  cluster_error?: string | null;
}

export interface ClusterNode {
  name: string;
  state: string;
  address: string;
  reason?: string | null;
  used?: Usage;
  limits?: Usage;
}

export interface Build {
  id: string;
  name: string;
  tags: string[];
  client: string;
  state: string;
  reason: string | null;
  created: string;
  size: number;
}
