import type { Extra, KeptObject, Mark, Observation, ObserveResult, Planned } from '../../../../sdk/index.ts';
import { parseMark, referenceTo } from '../../../../sdk/index.ts';
import { parseTrashLabel } from '../../../../toolkit/trash.ts';
import { outlastAll, outlastChanges } from '../../api/operations.ts';
import type { Route } from '../../api/route.ts';
import { type Host, idOf, plannedProject, projectOf, projectsWith, uncached } from '../shared/scope.ts';
import { labelKey, placeNeeds, projectFieldFor } from '../trash/label.ts';
import { snapshotHolder } from './capture.ts';
import {
  aliasKey,
  holderKey,
  holdersOf,
  imagesIn,
  isKept,
  otherHolders,
  type StoredImage,
  uploaderOf,
} from './read.ts';
import type { Spec, TrackedImage } from './schema.ts';
import { fingerprintIn } from './source.ts';

export function collectionOf(host: Host, spec: Spec): Route {
  return { path: ['images'], project: projectOf(host, spec) };
}

export function routeTo(host: Host, spec: Spec, ...path: string[]): Route {
  return { path: ['images', ...path], project: projectOf(host, spec) };
}

/** The id includes part of the holder's token, because several resources can share one image. */
export function idFor(host: Host, project: string, fingerprint: string, holder?: Mark): string {
  return idOf(host, project, holder ? `${fingerprint}#${holder.token.slice(0, 8)}` : fingerprint);
}

function observation(project: string, image: StoredImage, id: string, alias?: string, mark?: Mark): Observation<Spec> {
  const name = image.aliases.some((item) => item.name === alias) ? alias : null;
  return {
    id,
    mark,
    values: { name, public: image.public, project: referenceTo(project) },
    attributes: { fingerprint: image.fingerprint, bytes: image.size },
  };
}

/** An upload, pull or capture continues after its client dies, and its operation does not name the image, so wait for all. */
function outlastImports(host: Host, project: string): Promise<void> {
  return outlastAll(host, project, ({ description }) => description === 'Downloading image');
}

export async function findOurs(host: Host, object: TrackedImage): Promise<StoredImage | undefined> {
  const { id, spec, mark, notes, deleting } = object;
  const project = projectOf(host, spec);
  if (id === undefined) await outlastImports(host, project);
  else if (deleting) await outlastChanges(host, routeTo(host, spec, fingerprintIn(id) ?? ''));
  const all = await imagesIn(id === undefined || deleting ? uncached(host) : host, project);
  const isHeld = (image: StoredImage) => holderKey(mark) in image.properties || uploaderOf(image)?.token === mark.token;
  if (id === undefined) return all.find(isHeld);
  return all.find((image) => image.fingerprint === fingerprintIn(id) && (isHeld(image) || notes.unmarked));
}

export async function observe(host: Host, object: TrackedImage): Promise<ObserveResult<Spec>> {
  const found = await findOurs(host, object);
  if (!found) return (await snapshotHolder(host, object)) && { traces: true };
  const project = projectOf(host, object.spec);
  const uploader = uploaderOf(found);
  const mark =
    parseMark(found.properties[holderKey(object.mark)]) ??
    (uploader?.token === object.mark.token ? uploader : undefined);
  const id = object.id ?? idFor(host, project, found.fingerprint, mark);
  // The file name keeps the uploader's mark after it has let go of an image that others still hold.
  const beingDeleted = object.deleting && !object.notes.unmarked && !(holderKey(object.mark) in found.properties);
  return { ...observation(project, found, id, object.spec.name, mark), beingDeleted };
}

/** The aliases that others gave it. They go with the image, unless it has another holder or was there first. */
export async function extras(host: Host, object: TrackedImage): Promise<Extra[]> {
  const found = await findOurs(host, object);
  if (!found) return [];
  const declared = [
    ...object.formerSpecs.map(({ name }) => name),
    ...holdersOf(found).map((mark) => found.properties[aliasKey(mark)]),
  ];
  const stays = isKept(found, object) || otherHolders(found, object.mark).length > 0 || undefined;
  return found.aliases.flatMap(({ name }) => (declared.includes(name) ? [] : { what: `alias "${name}"`, stays }));
}

export async function search(
  host: Host,
  text: string | undefined,
  spec: Partial<Planned<Spec>>,
): Promise<Observation<Spec>[]> {
  const everywhere = spec.project === undefined && text === undefined;
  const found: Observation<Spec>[] = [];
  for (const project of everywhere ? await projectsWith(host, 'images') : [plannedProject(host, spec)]) {
    if (project === undefined) continue;
    for (const item of await imagesIn(host, project)) {
      const isNamed = item.aliases.some(({ name }) => name === text);
      const holders = holdersOf(item).map((mark) => ({ mark, id: idFor(host, project, item.fingerprint, mark) }));
      const plain = { mark: undefined, id: idFor(host, project, item.fingerprint) };
      const alias = isNamed ? text : item.aliases[0]?.name;
      const matching = holders.filter(({ id }) => text === undefined || id === text);
      const isMeant =
        text === undefined || isNamed || text === plain.id || (text.length >= 12 && item.fingerprint.startsWith(text));
      const owner = holders.find(({ mark }) => item.properties[aliasKey(mark)] === alias);
      for (const { id, mark } of matching.length > 0 ? matching : isMeant ? [owner ?? plain] : [])
        found.push(observation(project, item, id, mark ? item.properties[aliasKey(mark)] : alias, mark));
    }
  }
  return found;
}

export async function findKept(host: Host): Promise<KeptObject[]> {
  const found: KeptObject[] = [];
  for (const project of await projectsWith(host, 'images'))
    for (const image of await imagesIn(host, project))
      for (const mark of holdersOf(image)) {
        const label = parseTrashLabel(image.properties[labelKey(mark)]);
        if (!label) continue;
        const spec = { ...(label.name ? { name: label.name } : {}), ...projectFieldFor(host, project) };
        const id = idFor(host, project, image.fingerprint, mark);
        found.push({ id, mark, until: label.until, spec, bytes: image.size, needs: placeNeeds(project) });
      }
  return found;
}
