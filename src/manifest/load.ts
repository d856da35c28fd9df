import { dirname, join, relative, resolve } from 'node:path';
import { codeOf, messageOf } from '../support/errors.ts';
import { suggest } from '../support/suggest.ts';
import {
  type Block,
  type Module,
  type ProviderDeclaration,
  RESOURCE_KEYS,
  type ResourceDeclaration,
  type ResourceKey,
  VARIABLE_TYPES,
  type VariableDeclaration,
} from './declarations.ts';
import { type Diagnostics, ManifestError } from './diagnostic.ts';
import type { Entries, Entry, Node } from './node.ts';
import { checkReferences } from './references.ts';
import { decodeText, formatPlace, type Place, type ProjectFiles } from './source.ts';
import { asBoolean } from './value.ts';
import { parseYaml } from './yaml.ts';

const SECTIONS = ['variables', 'locals', 'providers', 'resources', 'outputs'];
const MODULE_KEYS = ['kind', 'source', 'inputs', 'count', 'for_each', 'when', 'provider', 'depends_on', 'moved_from'];
const RESERVED_NAMES = ['vars', 'locals', 'index', 'each', 'stack', 'self'];
const MANIFEST_NAME = /^([^.].*\.)?vmctl\.ya?ml$/;

class Loader {
  private readonly modules = new Map<string, Module>();
  private readonly loading = new Set<string>();

  constructor(
    private readonly root: string,
    private readonly files: ProjectFiles,
    private readonly diagnostics: Diagnostics,
  ) {}

  load(directory: string, calledAt?: Place): Module {
    if (this.loading.has(directory)) {
      throw new ManifestError('this module includes itself', calledAt, 'Point source at another folder.');
    }
    const known = this.modules.get(directory);
    if (known) return known;
    const documents = this.manifestsIn(directory, calledAt).flatMap((path) => this.read(path));
    const module: Module = {
      directory,
      variables: new Map(),
      locals: new Map(),
      providers: new Map(),
      resources: new Map(),
      outputs: new Map(),
    };
    this.loading.add(directory);
    const declared = new Set<string>();
    for (const document of documents) this.addDocument(module, document, declared);
    this.loading.delete(directory);
    // After a syntax error, names are missing that the user did declare.
    if (documents.every(({ type }) => type !== 'invalid')) checkReferences(module, declared, this.diagnostics);
    this.modules.set(directory, module);
    return module;
  }

  private manifestsIn(directory: string, calledAt: Place | undefined): string[] {
    const remedy = calledAt ? 'Point source at a folder with a vmctl.yaml.' : 'Write one, or name its folder with -C.';
    let names: string[];
    try {
      names = this.files.list(directory).filter((name) => MANIFEST_NAME.test(name));
    } catch (error) {
      const why = codeOf(error) === 'ENOENT' ? 'there is no such folder' : messageOf(error);
      throw new ManifestError(`cannot read ${directory}: ${why}`, calledAt, remedy);
    }
    if (names.length === 0) throw new ManifestError(`there is no vmctl.yaml in ${directory}`, calledAt, remedy);
    return names.sort().map((name) => join(directory, name));
  }

  private read(path: string): Node[] {
    let bytes: Buffer;
    try {
      bytes = this.files.read(path);
    } catch (error) {
      throw new ManifestError(
        `cannot read ${path}: ${messageOf(error)}`,
        undefined,
        'Check that it is a readable file.',
      );
    }
    return parseYaml({ path, name: relative(this.root, path), text: decodeText(bytes) }, this.diagnostics);
  }

  private addDocument(module: Module, document: Node, declared: Set<string>): void {
    const sections = this.entries(document, 'a manifest', SECTIONS);
    const add = <T extends { place: Place }>(
      section: string,
      into: Map<string, T>,
      make: (n: string, e: Entry) => T,
    ) => {
      for (const [name, entry] of this.entries(sections.get(section)?.value, section)) {
        declared.add(`${section}.${name}`);
        const earlier = into.get(name);
        const declaration = this.diagnostics.attempt(() => {
          if (!earlier) return make(name, entry);
          const remedy = `Rename this one or the one at ${formatPlace(earlier.place)}.`;
          throw new ManifestError(`"${name}" is declared twice in ${section}`, entry.key, remedy);
        });
        if (declaration) into.set(name, declaration);
      }
    };
    const plain = (name: string, { key, value }: Entry) => ({ name, place: key, value });
    add('variables', module.variables, (name, entry) => this.variable(name, entry));
    add('locals', module.locals, plain);
    add('providers', module.providers, (name, entry) => this.provider(name, entry, module));
    add('resources', module.resources, (name, entry) => this.resource(name, entry));
    add('outputs', module.outputs, plain);
  }

  /** The entries of a map, where an empty value counts as an empty map. */
  private entries(node: Node | undefined, what: string, allowed?: readonly string[]): Entries {
    if (node?.type !== 'map') {
      const empty = !node || node.type === 'invalid' || (node.type === 'literal' && node.value === null);
      if (!empty) this.diagnostics.error(`${what} must be a map`, node.place, 'Write it as "key: value" lines.');
      return new Map();
    }
    for (const [name, { key }] of allowed ? node.entries : []) {
      if (allowed?.includes(name)) continue;
      this.diagnostics.error(`unknown key "${name}" in ${what}`, key, suggest(name, allowed ?? []));
    }
    return node.entries;
  }

  private plainText(entries: Entries, key: string): string | undefined {
    const node = entries.get(key)?.value;
    if (!node) return undefined;
    if (node.type === 'literal') return node.value === null ? undefined : String(node.value);
    throw new ManifestError(`${key} must be plain text`, node.place, 'Write it out, with no expression.');
  }

  private variable(name: string, { key: place, value }: Entry): VariableDeclaration {
    const entries = this.entries(value, `variable "${name}"`, ['type', 'default', 'description', 'sensitive']);
    const written = this.plainText(entries, 'type')?.toLowerCase().replace('boolean', 'bool') ?? 'any';
    const type = VARIABLE_TYPES.find((candidate) => candidate === written);
    if (!type) {
      throw new ManifestError(
        `unknown type "${written}"`,
        entries.get('type')?.value.place,
        suggest(written, VARIABLE_TYPES),
      );
    }
    const sensitive = asBoolean(this.plainText(entries, 'sensitive') ?? false);
    if (sensitive === undefined) {
      throw new ManifestError(
        'sensitive must be a boolean',
        entries.get('sensitive')?.value.place,
        'Write true or false.',
      );
    }
    const description = this.plainText(entries, 'description');
    return { name, place, type, sensitive, description, default: entries.get('default')?.value };
  }

  private block(name: string, place: Place, entries: Entries, languageKeys: readonly ResourceKey[]): Block {
    const keys: Partial<Record<ResourceKey, Node>> = {};
    const fields = new Map(entries);
    for (const key of languageKeys) {
      const node = fields.get(key)?.value;
      if (node && !(node.type === 'literal' && node.value === null)) keys[key] = node;
      fields.delete(key);
    }
    if (keys.count && keys.for_each) {
      this.diagnostics.error('count and for_each cannot be used together', keys.for_each.place, 'Keep one of them.');
    }
    return { name, place, keys, fields };
  }

  private provider(name: string, { key, value }: Entry, module: Module): ProviderDeclaration {
    if (module.directory !== this.root) {
      throw new ManifestError("a module uses its caller's providers", key, 'Move this to the top-level manifest.');
    }
    const entries = new Map(this.entries(value, `provider "${name}"`));
    const driver = this.plainText(entries, 'driver') ?? name;
    entries.delete('driver');
    return { ...this.block(name, key, entries, ['for_each', 'when']), driver };
  }

  private resource(name: string, { key, value }: Entry): ResourceDeclaration {
    if (!/^[A-Za-z_]\w*$/.test(name)) {
      const remedy = `Expressions could not refer to it. Write "${name.replace(/\W/g, '_').replace(/^\d/, '_$&')}".`;
      this.diagnostics.error('a resource key takes letters, digits and underscores only', key, remedy);
    }
    if (RESERVED_NAMES.includes(name)) {
      this.diagnostics.error(`"${name}" is a built-in name`, key, 'Choose another key for this resource.');
    }
    const what = `resource "${name}"`;
    const entries = this.entries(value, what);
    const kind = this.plainText(entries, 'kind');
    if (!kind) throw new ManifestError(`${what} has no kind`, key, 'Add one, such as "kind: libvirt.domain".');
    const block = this.block(name, key, entries, RESOURCE_KEYS);
    if (kind !== 'module') return { ...block, kind };

    this.entries(value, `module "${name}"`, MODULE_KEYS);
    const source = this.plainText(entries, 'source');
    if (!source) throw new ManifestError(`module "${name}" has no source`, key, 'Add "source: ./folder".');
    const module = this.load(resolve(dirname(key.file.path), source), entries.get('source')?.value.place);
    const fields = this.entries(entries.get('inputs')?.value, `the inputs of "${name}"`, [...module.variables.keys()]);
    return { ...block, kind, module, fields };
  }
}

/** Reads a project and its modules. Mistakes go to `diagnostics`; the sound parts are still returned. */
export function loadManifest(directory: string, files: ProjectFiles, diagnostics: Diagnostics): Module {
  const root = resolve(directory);
  return new Loader(root, files, diagnostics).load(root);
}
