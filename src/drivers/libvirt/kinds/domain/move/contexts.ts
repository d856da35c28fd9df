import type { AssessMoveContext, CopyContext } from '../../../../../sdk/index.ts';
import type { LibvirtClient } from '../../../api/client.ts';
import type { DomainNotes } from '../contexts.ts';
import type { DomainSpec } from '../schema.ts';

export type DomainAssessContext = AssessMoveContext<LibvirtClient, DomainSpec, DomainNotes>;
export type DomainCopyContext = CopyContext<LibvirtClient, DomainSpec, DomainNotes>;
