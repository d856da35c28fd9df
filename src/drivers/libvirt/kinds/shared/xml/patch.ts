/** `xml_patch`. Each edit stores what it replaced in the mark, so that it can be undone once the manifest drops it. */
import { createHash } from 'node:crypto';
import { XMLValidator } from 'fast-xml-parser';
import * as z from 'zod';
import { type ExpandTools, known, type Maybe, textLike } from '../../../../../sdk/index.ts';
import { UserError } from '../../../../../util/errors.ts';
import { type Element, element, findAll, parseXml, serialise } from '../../../../../util/xml.ts';
import { xmlText } from '../fields.ts';
import { assign, drop } from './edit.ts';
import { headOf, isSelector, select, XML_NAME } from './selector.ts';

const wrap = (fragment: string) => `<fragment>${fragment}</fragment>`;
const elementsOf = (fragment: string) => parseXml(wrap(fragment)).children;

const editSchema = z.strictObject({
  path: xmlText
    .refine(isSelector, {
      message: 'is not a path that vmctl understands',
      params: { remedy: `Start below the root, as in devices/disk[target/@dev='vda']/driver. "." is the root.` },
    })
    .describe("The elements to edit, below the root, such as devices/disk[target/@dev='vda']/driver."),
  attributes: z
    .record(textLike(XML_NAME, 'Write the name of an XML attribute.'), xmlText)
    .optional()
    .describe('Sets these attributes. Missing elements on the path are made.'),
  text: xmlText.optional().describe('Sets the text.'),
  add: xmlText
    .refine((text) => XMLValidator.validate(wrap(text)) === true && elementsOf(text).length > 0, {
      message: 'is not well-formed XML',
      params: { remedy: 'Write one or more whole elements, such as <watchdog model="i6300esb"/>.' },
    })
    .optional()
    .describe('XML to add as children.'),
  remove: z.boolean().optional().describe('Removes the elements.'),
});

export const xmlPatch = z
  .array(editSchema)
  .optional()
  .describe('Edits to its XML, for what no field covers. One that is dropped is taken back.');

export type Edit = z.output<typeof editSchema>;

export function checkPatch(patch: Maybe<Edit[]> | undefined, { refuse }: ExpandTools): void {
  for (const [at, item] of known(patch)?.entries() ?? []) {
    const edit = known(item);
    if (!edit) continue;
    const sets = [edit.attributes, edit.text, edit.add].some((value) => value !== undefined);
    const path = ['xml_patch', at];
    if (sets === !!edit.remove) {
      refuse({
        path,
        message: 'an edit either sets or removes',
        remedy: 'Give attributes, text or add, or else remove.',
      });
    } else if (typeof edit.path === 'string' && /^(name|uuid|domain|network)(\/|$)|^metadata$|vmctl:/.test(edit.path)) {
      const remedy = 'A path starts below the root element, and leaves the name, the UUID and the mark alone.';
      if (edit.path !== 'domain' && !(edit.path === 'metadata' && !edit.remove))
        refuse({ path: [...path, 'path'], message: `"${edit.path}" cannot be patched`, remedy });
    }
  }
}

const undoSchema = z.object({
  path: z.string(),
  /** The depth in the path of the first element that the edit had to create. */
  made: z.number().optional(),
  former: z.array(z.object({ attributes: z.record(z.string(), z.string().nullable()), text: z.string().optional() })),
  added: z.string().optional(),
  removed: z.string().optional(),
});

type Undo = z.output<typeof undoSchema>;

/** Whether `whole` has all that `part` has. An added element is found this way, since libvirt adds defaults to it. */
function contains(whole: Element, part: Element): boolean {
  return (
    whole.name === part.name &&
    (part.text.trim() === '' || whole.text.trim() === part.text.trim()) &&
    Object.entries(part.attributes).every(
      ([key, value]) => key.startsWith('xmlns') || whole.attributes[key] === value,
    ) &&
    part.children.every((child) => whole.children.some((other) => contains(other, child)))
  );
}

function applyEdit(root: Element, edit: Edit, isNew: boolean): Undo {
  const undo: Undo = { path: edit.path, former: [] };
  const made = (depth: number) => {
    undo.made ??= depth;
  };
  const matches = select(root, edit.path, edit.remove ? undefined : made);
  if (matches.length === 0 && isNew && !edit.remove)
    throw new UserError(`xml_patch: nothing is at "${edit.path}"`, 'Compare the path with what virsh dumps.');
  for (const { parent, found } of matches) {
    const attributes = Object.keys(edit.attributes ?? {}).map((key) => [key, found.attributes[key] ?? null]);
    undo.former.push({
      attributes: Object.fromEntries(attributes),
      text: edit.text === undefined ? undefined : found.text,
    });
    assign(found, edit.attributes ?? {});
    found.text = edit.text ?? found.text;
    if (edit.add !== undefined && isNew) found.children.push(...elementsOf(edit.add));
    if (!edit.remove) continue;
    undo.removed = (undo.removed ?? '') + serialise(found);
    drop(parent, (child) => child === found);
  }
  return { ...undo, added: edit.add };
}

function undoEdit(root: Element, undo: Undo, notice: (message: string) => void): void {
  if (undo.removed !== undefined) {
    let holder = '.';
    for (let depth = 1; headOf(undo.path, depth) !== undo.path; depth++) holder = headOf(undo.path, depth);
    select(root, holder)[0]?.found.children.push(...elementsOf(undo.removed));
    return;
  }
  for (const [at, { found }] of select(root, undo.path).entries()) {
    const former = undo.former[at];
    for (const [key, value] of Object.entries(former?.attributes ?? {})) assign(found, { [key]: value ?? undefined });
    found.text = former?.text ?? found.text;
    for (const added of elementsOf(undo.added ?? '')) {
      const there = found.children.findLast((child) => contains(child, added));
      if (there) drop(found, (child) => child === there);
      else notice(`libvirt has rewritten the <${added.name}> that xml_patch added, so it stays. Remove it with virsh.`);
    }
  }
  const isEmpty = ({ attributes, children, text }: Element): boolean =>
    Object.keys(attributes).length === 0 && text.trim() === '' && children.every(isEmpty);
  for (const { parent, found } of undo.made ? select(root, headOf(undo.path, undo.made)) : [])
    if (isEmpty(found)) drop(parent, (child) => child === found);
}

function keyOf({ path, attributes = {}, text, add, remove }: Edit): string {
  const parts = [path, Object.entries(attributes).sort(), text, add, !!remove];
  return createHash('sha256').update(JSON.stringify(parts)).digest('hex').slice(0, 16);
}

const RECORD = 'vmctl:patch';

function undoIn({ text }: Element): Undo | undefined {
  try {
    return undoSchema.parse(JSON.parse(text));
  } catch {
    return undefined;
  }
}

/** Whether exactly these edits have been applied to the definition. */
export function hasPatch(root: Element, patch: readonly Edit[]): boolean {
  const applied = new Set(findAll(root, `metadata/vmctl:mark/${RECORD}`).map(({ attributes }) => attributes.key));
  const wanted = new Set(patch.map(keyOf));
  return applied.size === wanted.size && [...wanted].every((key) => applied.has(key));
}

/** Undoes the edits that are no longer in `patch`, calls `write`, and then applies the patch. */
export async function withPatch(
  root: Element,
  mark: Element,
  patch: readonly Edit[],
  notice: (message: string) => void,
  write: () => Promise<void> | void,
): Promise<void> {
  const wanted = new Map(patch.map((edit) => [keyOf(edit), edit]));
  for (const record of findAll(mark, RECORD).reverse()) {
    if (wanted.has(record.attributes.key ?? '')) continue;
    const undo = undoIn(record);
    if (undo) undoEdit(root, undo, notice);
    drop(mark, (child) => child === record);
  }
  await write();
  const recorded = new Set(findAll(mark, RECORD).map(({ attributes }) => attributes.key));
  for (const [key, edit] of wanted) {
    // A removal by position runs only once: repeating it would remove the next element.
    if (recorded.has(key) && edit.remove && /\[\d+\]/.test(edit.path)) continue;
    const undo = applyEdit(root, edit, !recorded.has(key));
    if (!recorded.has(key)) mark.children.push(element(RECORD, { key }, JSON.stringify(undo)));
  }
}
