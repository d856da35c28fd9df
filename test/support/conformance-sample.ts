/** What a driver gives the conformance suite. */
import type { RunningLab } from '../../fixtures/labs/labs.ts';
import type { Project } from '../../fixtures/project.ts';

export type Fields = Record<string, unknown>;

/** Checks or changes the subject with the platform's own client. `id` is the one that the state records. */
export type Witness = (lab: RunningLab, id: string, project: Project) => Promise<unknown>;

/** A manifest, given as its differences from the sample's. */
export interface Variant {
  readonly title: string;
  /** Laid over the sample's fields. Null drops one. */
  readonly fields: Fields;
  /** Laid over the fields of the resources that the sample needs, by name. */
  readonly needs?: Record<string, Fields>;
  readonly verify: Witness;
}

export interface Edit extends Variant {
  readonly action: 'update' | 'replace';
  readonly impact: string;
  /** The error that refuses a revert once the edit has taken effect. For example, a disk cannot shrink. */
  readonly irreversible?: RegExp;
  /** Whether it is also tested with `create_before_destroy`. By default, a replacement that changes `name` is. */
  readonly createBeforeDestroy?: boolean;
  /** The third manifest to apply after a crash in this edit. By default it is the sample's next edit. */
  readonly third?: Variant;
}

/** Writes and finds a text in the subject's data, with the platform's own client. */
export interface Marker {
  write(lab: RunningLab, id: string, text: string): Promise<unknown>;
  /** False if the data is gone. The subject may be stopped or half deleted, and its disks may have outlived it. */
  holds(lab: RunningLab, id: string, text: string): Promise<boolean>;
}

export interface Sample {
  readonly kind: string;
  readonly title?: string;
  /** Declared as the resource `subject`. */
  readonly fields: Fields;
  /** Other resources that it needs. */
  readonly needs?: Record<string, Fields>;
  readonly providers?: (lab: RunningLab) => Fields;
  /** Puts files into the project. */
  readonly setUp?: (project: Project, lab: RunningLab) => unknown;
  /** Asserts that the subject is whole and as declared. */
  readonly verify: Witness;
  readonly edits: readonly Edit[];
  /** Changes something that apply can put back. Absent if nothing about the kind can drift. */
  readonly drift?: Witness;
  readonly vanish: Witness;
  /** Makes a foreign object with the subject's name. Gives a function that asserts it is untouched, and removes it. */
  readonly namesake?: (lab: RunningLab) => Promise<() => Promise<unknown>>;
  readonly marker?: Marker;
  /** The names in `needs` that `--replace` rightly refuses while the subject uses them. */
  readonly irreplaceable?: readonly string[];
  /** The changes that a normal run interrupts and then abandons: `create`, `delete`, an edit's title, and so on. */
  readonly sampledChanges?: readonly string[];
}

export interface Platform {
  /** One sorted line for each object on the host, free of ids, so that equal manifests give equal lists. */
  inventory(lab: RunningLab): Promise<string[]>;
  /** How many crash points of each operation a normal run takes. `npm run test:slow` takes them all. */
  readonly crashSample: number;
}

/** What a subject needs in order to be declared. */
export type Scene = Pick<Sample, 'kind' | 'fields' | 'needs' | 'providers' | 'setUp' | 'verify'>;
