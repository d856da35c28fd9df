import type { CheckContext, DetachContext, Reference, Tracked } from '../../../../../sdk/index.ts';
import type { GuestNotes } from '../../../../../toolkit/machine/fields.ts';
import type { OpenStackClient } from '../../../api/client.ts';
import type { FormerPort } from '../../neutron/port/remake.ts';
import type { Create, CreateNotes, ImageNotes, OnObject, Step, Update } from '../../shared/contexts.ts';
import type { Spec } from './schema.ts';

export type Notes = CreateNotes &
  ImageNotes &
  GuestNotes & {
    /** Its flavor, as "ID NAME". Nova shows only the name, and the manifest may use the id. */
    flavor?: string;
    /** When the last request to attach or detach an interface was sent. Null once it has completed. */
    attachingAt?: number | null;
    /** How many ports it had when that request was sent. */
    portsBefore?: number;
    /** While it is kept: the ports that it has given up. */
    ports?: FormerPort[];
    /** While it is kept: the volumes that others had attached. */
    volumes?: Reference[];
    /** Its id, once a restore has made a port for it. Nova deletes no such port, so one may outlive the server. */
    remadePortsOf?: string;
    /** A revert may have made a volume and an image from a snapshot, and not yet deleted them. */
    hasCopies?: true;
    /** The zone that a move has taken it from. An offloaded server no longer shows that. */
    formerZone?: string;
  };

export type TrackedServer = Tracked<Spec, Notes>;
export type ServerStep = Step<Spec, Notes>;
export type OnServer = OnObject<Spec, Notes>;
export type ServerCheck = CheckContext<OpenStackClient, Spec, Notes>;
export type ServerCreate = Create<Spec, Notes>;
export type ServerUpdate = Update<Spec, Notes>;
export type ServerDetach = DetachContext<OpenStackClient, Spec, Notes>;
