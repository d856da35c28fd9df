import { Resource } from '../../manifest/eval/evaluation.ts';
import { Cycle } from '../../manifest/eval/tracker.ts';
import { ManifestError } from '../../model/diagnostic.ts';
import type { ReferenceRole } from '../../model/field-types.ts';
import type { Place } from '../../model/source-location.ts';
import { revealed, typeName, Unknown, type Value, type ValueMap } from '../../model/value.ts';
import { append } from '../../util/json.ts';
import type { Catalog } from '../providers/catalog.ts';
import { type Providers, sameHost } from '../providers/providers.ts';

/** Works out which declared resource, if any, the value of a reference field means. */
export class ReferenceResolver {
  private readonly namesByKind = new Map<string, Map<string, Resource[]>>();

  constructor(
    private readonly catalog: Catalog,
    private readonly providers: Providers,
    /** The addresses recorded for an id. There may be several, because an id such as a path can repeat across hosts. */
    private readonly addressesOf: (kind: string, id: string) => readonly string[],
  ) {}

  resolve(
    from: Resource,
    value: Value,
    role: ReferenceRole,
    siblings: ValueMap,
    place: () => Place,
  ): Resource | undefined {
    const { instances, tracker } = from.scope.evaluation;
    const host = tracker.track(() => this.providers.choose(from)).value;
    const isOnSameHost = (other: Resource) => sameHost(host, tracker.track(() => this.providers.choose(other)).value);
    if (value instanceof Resource) {
      if (value.declaration.kind !== role.kind && this.catalog.declarable(value.declaration.kind)) {
        throw new ManifestError(`expected a ${role.kind}, not ${value.label}`, place(), `Refer to a ${role.kind}.`);
      }
      if (isOnSameHost(value) || from.scope.evaluation.inputs.lenient) return value;
      throw new ManifestError(`${value.address} is on another host`, place(), 'Give both the same provider.');
    }
    if (value instanceof Unknown) {
      const origin = value.origin?.attribute === 'id' ? instances.get(value.origin.address) : undefined;
      return origin instanceof Resource && origin.declaration.kind === role.kind ? origin : undefined;
    }
    if (typeof value === 'object') {
      const message = `expected a ${role.kind}, or its name or id, not ${typeName(value)}`;
      throw new ManifestError(message, place(), 'Pick one item, as in ${{ name[0] }}.');
    }

    const names = tracker.track(() => this.names(from, role.kind)).value;
    const byId = this.addressesOf(role.kind, String(value)).map((address) => instances.get(address));
    const parent = role.parentFrom === undefined ? undefined : this.nameIn(siblings[role.parentFrom]);
    const parentField = this.catalog.kind(role.kind).meta.parent;
    const hasParent = (other: Resource) => {
      const theirParent =
        parent && parentField ? this.nameIn(tracker.track(() => other.field(parentField)).value) : undefined;
      return theirParent === undefined || theirParent === parent;
    };
    const candidates = [...byId.filter((item) => item instanceof Resource), ...(names.get(String(value)) ?? [])];
    const found = [...new Set(candidates)].filter((other) => other !== from && isOnSameHost(other) && hasParent(other));
    if (found.length <= 1) return found[0];
    const choices = found.map(({ address }) => `\${{ ${address} }}`).join(' or ');
    throw new ManifestError(`"${value}" names several resources`, place(), `Write ${choices}.`);
  }

  isIdOf({ declaration, address }: Resource, value: Value): boolean {
    return typeof value === 'string' && this.addressesOf(declaration.kind, value).includes(address);
  }

  private nameIn(value: Value | undefined): string | undefined {
    const name = revealed((value instanceof Resource ? value.field('name') : value) ?? null);
    return typeof name === 'string' || typeof name === 'number' ? String(name) : undefined;
  }

  /**
   * The declared resources of a kind, by name. One whose name depends on `from` is left out, since `from` cannot refer
   * to it.
   */
  private names(from: Resource, kind: string): Map<string, Resource[]> {
    const known = this.namesByKind.get(kind);
    if (known) return known;
    let complete = true;
    const attempt = <T>(work: () => T): T | undefined => {
      try {
        return work();
      } catch (error) {
        if (error instanceof Cycle) complete = false;
        else if (!(error instanceof ManifestError)) throw error;
        return undefined;
      }
    };
    const names = new Map<string, Resource[]>();
    for (const resource of from.scope.evaluation.root.resources(kind, attempt)) {
      const name = attempt(() => this.nameIn(resource));
      if (name !== undefined) append(names, name, resource);
    }
    if (complete) this.namesByKind.set(kind, names);
    return names;
  }
}
