/** The files that a kept volume or pool has beside its own. Each has the token in its name. */
import type { Tracked } from '../../../../../sdk/index.ts';
import { trashName } from '../../../../../toolkit/trash.ts';

export type Named = Pick<Tracked<{ readonly name?: string; readonly stem?: string }>, 'spec' | 'mark'>;

const stemOf = ({ spec, mark }: Named) => trashName(spec.name ?? spec.stem ?? 'disk', mark);

/** Its data, once it has given up its name. */
export const vacatedName = (object: Named) => `${stemOf(object)}.img`;
export const sidecarName = (object: Named) => `${stemOf(object)}.txt`;
/** Exists only during a copy. */
export const scratchName = (object: Named) => `${stemOf(object)}.tmp`;
