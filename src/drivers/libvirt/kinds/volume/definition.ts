import { UserError } from '../../../../util/errors.ts';
import { type Element, element, serialise } from '../../../../util/xml.ts';

export interface Shape {
  readonly bytes: number;
  readonly format: string;
  readonly base?: { readonly path: string; readonly format: string };
  readonly block?: boolean;
  readonly permissions?: readonly Element[];
}

export const holdsRawOnly = (pool: { readonly name: string }, remedy = 'Choose another pool.') =>
  new UserError(`the logical pool "${pool.name}" holds raw volumes only`, remedy);

export function definition(name: string, { bytes, format, base, block, permissions }: Shape): string {
  const formatElement = (type: string) => element('format', { type: type === 'iso' ? 'raw' : type });
  return serialise(
    element(
      'volume',
      {},
      element('name', {}, name),
      element('capacity', {}, bytes),
      // In LVM, an allocation below the capacity would create a snapshot volume, which breaks when it fills.
      element('allocation', {}, block ? bytes : 0),
      // libvirt's default is version 2, which has no bitmaps for incremental backups.
      element(
        'target',
        {},
        !block && formatElement(format),
        format === 'qcow2' && element('compat', {}, '1.1'),
        permissions && element('permissions', {}, permissions),
      ),
      base && element('backingStore', {}, element('path', {}, base.path), formatElement(base.format)),
    ),
  );
}
