import type { Element } from '../../../../../util/xml.ts';
import type { Host } from '../../../api/objects.ts';
import type { Touched } from '../../../api/xml/edit.ts';
import type { DomainSpec } from '../schema.ts';
import type { Platform } from './platform.ts';

/** A definition that is being brought in line with a spec. */
export interface Draft {
  readonly host: Host;
  readonly xml: Element;
  readonly devices: Element;
  readonly spec: DomainSpec;
  readonly platform: Platform;
  readonly abilities: Element | undefined;
  readonly touched: Touched;
}

/** What a definition says, in the words of the spec. Null is "it has none". */
export type Reading<Spec = DomainSpec> = { [K in keyof Spec]?: Spec[K] | null };
