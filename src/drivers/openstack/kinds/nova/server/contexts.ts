import type { Tracked } from '../../../../../sdk/index.ts';
import type { GuestNotes } from '../../../../../toolkit/machine/fields.ts';
import type { Create, CreateNotes, ImageNotes, OnObject, Step, Update } from '../../shared/contexts.ts';
import type { Spec } from './schema.ts';

export type Notes = CreateNotes &
  ImageNotes &
  GuestNotes & {
    /** Its flavor, as "ID NAME". Nova shows only the name, and the manifest may use the id. */
    flavor?: string;
    /** When the last request to attach an interface was sent. Null once all are attached. */
    attachingAt?: number | null;
    /** How many interfaces were missing when that request was sent. */
    attachingOf?: number;
  };

export type TrackedServer = Tracked<Spec, Notes>;
export type ServerStep = Step<Spec, Notes>;
export type ServerCreate = Create<Spec, Notes>;
export type ServerUpdate = Update<Spec, Notes>;
export type ServerObject = OnObject<Spec, Notes>;
