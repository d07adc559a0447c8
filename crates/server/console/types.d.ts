// What the API gives, as far as the console reads it.

type Child = Node | string | number | false | null | undefined | Child[];
type Kind = "entity" | "model" | "pipeline";

interface Problem {
  message: string;
  file?: string;
  line?: number;
  column?: string;
  remedy?: string;
}
interface Subject {
  kind: Kind;
  name: string;
}
interface Item extends Subject {
  table: string;
  source: string | null;
  takes_uploads: boolean;
}
interface Project {
  name: string;
  timezone: string;
  can_write: boolean;
  max_upload_bytes: number;
  problems: Problem[];
  items: Item[];
}
interface Counts {
  read: number;
  inserted: number;
  updated: number;
  deleted: number;
  rejected: number;
}
interface Check {
  name: string;
  type: string;
  outcome: string;
  passed: boolean;
  message: string;
  failed_rows: number;
  sample?: Record<string, unknown>[];
}
interface Outcome extends Counts {
  name: string;
  status: string;
  version: number | null;
  reason?: string | null;
  checks: Check[];
  warnings: Problem[];
  errors: Problem[];
}
interface Run extends Subject, Outcome {
  id: string;
  table: string;
  command: string;
  slot: string | null;
  started_at: string;
  seconds: number;
}
interface Health extends Subject {
  table: string;
  status: string;
  score: number | null;
  checks: Check[];
  rows: number | null;
  loaded_at: string | null;
  next_slot: string | null;
  last_run: Run | null;
}
interface Healths {
  score: number | null;
  items: Health[];
}
interface Progress {
  bytes: number;
  total_bytes: number;
  rows: number;
  is_waiting: boolean;
}
interface Job {
  id: number;
  trigger: string;
  only: string[];
  state: string;
  started_at: string;
  progress: Record<string, Progress>;
  report?: { entities?: Outcome[]; errors?: Problem[] };
}
interface Grid {
  columns: { name: string; type: string; is_number: boolean }[];
  rows: (string | null)[][];
  has_more: boolean;
}
interface Preview extends Outcome {
  schema_changes: string[];
  changes: Grid;
}
interface Column {
  name: string;
  type: string | null;
  is_key: boolean;
  description: string | null;
  domain: string | null;
  sensitive: boolean;
  mask: string | null;
}
interface Table {
  name: string;
  owner: Subject | null;
  description: string | null;
  copies: string[];
  inputs: string[];
  columns: Column[];
}
interface TableDetail extends Table {
  readers: string[];
  health: Health | null;
}
interface Place {
  table: string;
  column: string;
}
interface Lineage {
  tables: Table[];
  edges: { from: Place; to: Place; via: string }[];
}
interface Batch extends Counts {
  batch: number | null;
  status: string;
  slot: string;
  version: number | null;
  files: string[];
  error: Problem | null;
}
interface ColumnProfile {
  name: string;
  type: string;
  nulls: number;
  distinct: number;
  is_exact: boolean;
  is_private: boolean;
  min: string | null;
  max: string | null;
  mean: number | null;
  mean_length: number | null;
  frequent: [string, number][];
  histogram: [string, number][];
}
interface Profile {
  slot?: string;
  rows: number;
  columns: ColumnProfile[];
}
interface Coverage extends Place {
  direction: "source" | "attribute";
  is_mapped: boolean;
  counterparts: string[];
}
interface Governance {
  domains: Record<string, string[]>;
  sensitive: Record<string, { place: string; mask: string | null }[]>;
}
interface Mapping {
  name: string;
  entity: string;
  attributes: Record<string, string | null>;
  settings: Record<string, string | null>;
}
interface Mappings {
  model: string;
  attributes: { name: string; type: string; is_key: boolean }[];
  mappings: Mapping[];
}

/** What a page is drawn from. */
interface View {
  project: Project;
  /** The parts of the path after the first. */
  path: string[];
  query: URLSearchParams;
  /** It is aborted when the user leaves the page. */
  signal: AbortSignal;
}

/** A heading, how to draw a row's cell, and the cell's class. */
type Heading<Row> = [string, (row: Row) => Child, string?];
