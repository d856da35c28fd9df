/** The notes and the contexts that all kinds of this driver share. */
import type {
  CheckContext,
  CreateContext,
  KeepContext,
  ObjectContext,
  StepContext,
  UpdateContext,
} from '../../../../sdk/index.ts';
import type { OpenStackClient } from '../../api/client.ts';

/** Written just before the create call, so that the object can be found if the reply is lost. */
export type CreateNotes = {
  /** When the call was sent, in milliseconds since the epoch. */
  sentAt?: number;
  /** For a kind that cannot carry a mark: the name that was asked for. */
  name?: string;
  /** For such a kind: the ids of the objects that already had that name. */
  namesakes?: string[];
};

/** For a kind whose objects can be made from an image. */
export type ImageNotes = {
  /** The id of that image. */
  image?: string;
};

export type Check<Spec> = CheckContext<OpenStackClient, Spec, CreateNotes>;
export type AnyCheck = Omit<Check<unknown>, 'spec' | 'changed'>;
export type Step<Spec, Notes = CreateNotes> = StepContext<OpenStackClient, Spec, Notes>;
export type Create<Spec, Notes = CreateNotes> = CreateContext<OpenStackClient, Spec, Notes>;
export type Update<Spec, Notes = CreateNotes> = UpdateContext<OpenStackClient, Spec, Notes>;
export type OnObject<Spec, Notes = CreateNotes> = ObjectContext<OpenStackClient, Spec, Notes>;
export type Keep<Spec, Notes = CreateNotes> = KeepContext<OpenStackClient, Spec, Notes>;
