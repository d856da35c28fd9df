import { dirname, join, resolve } from 'node:path';
import { type Diagnostics, ManifestError } from '../../model/diagnostic.ts';
import { formatPlace, type Place } from '../../model/source-location.ts';
import { codeOf, messageOf } from '../../util/errors.ts';
import { LIMITS, LimitError } from '../limits.ts';
import type { ProjectFiles } from '../project-files.ts';
import { TokenCounter } from '../yaml/documents.ts';
import { entriesIn, isEmpty, plainText } from '../yaml/entries.ts';
import { type Entries, type Entry, hideWrittenValue, type Node } from '../yaml/node.ts';
import { parseYaml } from '../yaml/parse.ts';
import { checkReferences } from './check-references.ts';
import { DeclarationCounter } from './count-declarations.ts';
import {
  type Block,
  emptyModule,
  MANIFEST_NAME,
  type Module,
  type ProviderDeclaration,
  RESOURCE_KEYS,
  type ResourceDeclaration,
  type ResourceKey,
  STACK_KIND,
  type VariableDeclaration,
} from './declarations.ts';
import { loadProjectName, loadStack } from './header.ts';
import { loadCheck } from './load-check.ts';
import { loadVariable } from './load-variable.ts';
import { readSource } from './read-source.ts';

const SECTIONS = ['variables', 'locals', 'providers', 'resources', 'outputs', 'undo', 'project', 'stacks', 'checks'];
export const MODULE_KEYS = [
  'kind',
  'source',
  'inputs',
  'count',
  'for_each',
  'when',
  'provider',
  'depends_on',
  'moved_from',
];
const RESERVED_NAMES = ['vars', 'locals', 'index', 'each', 'stack', 'self', 'true', 'false', 'null', 'in'];
export const STACK_KEYS = ['kind', 'project', 'stack', 'state', 'passphrase', 'count', 'for_each', 'when'];

class Loader {
  private readonly modules = new Map<string, Module>();
  private readonly counters = [new DeclarationCounter(), new TokenCounter()];
  private readonly loading = new Set<string>();
  /** Where each key that a project has once was set. */
  private readonly topLevel = new Map<string, Place>();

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
    if (this.loading.size > LIMITS.moduleLevels) {
      const message = `modules are nested more than ${LIMITS.moduleLevels} deep`;
      throw new LimitError(message, calledAt, 'Look for a link that leads back to an outer folder.');
    }
    const sources = this.manifestsIn(directory, calledAt).map((path) => {
      const source = readSource(path, this.root, this.files);
      for (const counter of this.counters) counter.add(source);
      return source;
    });
    const documents = sources.flatMap((source) => parseYaml(source, this.diagnostics));
    // Refuse an empty manifest: a file that was truncated by accident must not mean "delete everything".
    if (documents.every(isEmpty)) {
      throw new ManifestError(
        `the manifest in ${directory} is empty`,
        calledAt,
        'To declare nothing, write "resources: {}".',
      );
    }
    const module = emptyModule(
      directory,
      documents.some((document) => document.type === 'map' && document.entries.has('resources')),
    );
    this.loading.add(directory);
    const declared = new Set<string>();
    for (const document of documents) this.addDocument(module, document, declared);
    this.loading.delete(directory);
    // Skip this after a syntax error, which would make declared names look undefined.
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

  private addDocument(module: Module, document: Node, declared: Set<string>): void {
    const sections = this.entries(document, 'a manifest', SECTIONS);
    const add = <T extends { place: Place }>(
      section: string,
      into: Map<string, T>,
      make: (n: string, e: Entry) => T | undefined,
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
    add('variables', module.variables, (name, entry) => this.variable(name, entry, module));
    add('locals', module.locals, plain);
    add('providers', module.providers, (name, entry) => this.provider(name, entry, module));
    add('resources', module.resources, (name, entry) => this.resource(name, entry));
    add('outputs', module.outputs, plain);
    add('checks', module.checks, (name, entry) => loadCheck(name, entry, this.diagnostics));
    for (const name of ['undo', 'project', 'stacks']) {
      const entry = sections.get(name);
      if (entry) this.diagnostics.attempt(() => this.claimTopLevel(module, name, entry.key));
    }
    if (module.directory !== this.root) return;
    add('stacks', module.stacks, (name, entry) => loadStack(name, entry, this.diagnostics));
    module.undo ??= sections.get('undo')?.value;
    module.project ??= this.diagnostics.attempt(() => loadProjectName(sections));
  }

  private claimTopLevel({ directory }: Module, name: string, key: Place): void {
    if (directory !== this.root)
      throw new ManifestError(`${name} is set for the whole project`, key, 'Move this to the top-level manifest.');
    const earlier = this.topLevel.get(name);
    if (earlier && name !== 'stacks')
      throw new ManifestError(`${name} is set twice`, key, `Remove this or the one at ${formatPlace(earlier)}.`);
    this.topLevel.set(name, key);
  }

  private variable(name: string, entry: Entry, { directory }: Module): VariableDeclaration {
    const variable = loadVariable(name, entry, this.diagnostics);
    if (variable.from && directory !== this.root)
      this.diagnostics.error(
        "a module's variable cannot run a command",
        variable.from.command.place,
        'Declare it in the top-level manifest, and pass it in.',
      );
    return variable;
  }

  private entries(node: Node | undefined, what: string, allowed?: readonly string[]): Entries {
    return entriesIn(node, what, this.diagnostics, allowed);
  }

  private block(name: string, place: Place, entries: Entries, languageKeys: readonly ResourceKey[]): Block {
    const keys: Partial<Record<ResourceKey, Node>> = {};
    const fields = new Map(entries);
    for (const key of languageKeys) {
      const node = fields.get(key)?.value;
      if (!isEmpty(node)) keys[key] = node;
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
    const driver = plainText(entries, 'driver') ?? name;
    entries.delete('driver');
    return { ...this.block(name, key, entries, ['for_each', 'when']), driver };
  }

  private resource(name: string, { key, value }: Entry): ResourceDeclaration | undefined {
    if (value.type === 'invalid') return undefined;
    if (!/^[\p{L}_][\p{L}\p{M}\p{N}_]*$/u.test(name)) {
      const remedy = `Expressions could not refer to it. Write "${name.replace(/[^\p{L}\p{M}\p{N}]/gu, '_').replace(/^\d/, '_$&')}".`;
      this.diagnostics.error('a resource key takes letters, digits and underscores only', key, remedy);
    }
    if (RESERVED_NAMES.includes(name)) {
      this.diagnostics.error(`"${name}" is a built-in name`, key, 'Choose another key for this resource.');
    }
    const what = `resource "${name}"`;
    const entries = this.entries(value, what);
    const kind = plainText(entries, 'kind');
    if (!kind) throw new ManifestError(`${what} has no kind`, key, 'Add one, such as "kind: libvirt.domain".');
    const block = this.block(name, key, entries, RESOURCE_KEYS);
    if (kind === STACK_KIND) {
      this.entries(value, `stack "${name}"`, STACK_KEYS);
      const passphrase = entries.get('passphrase')?.value;
      if (passphrase) hideWrittenValue(passphrase);
    }
    if (kind !== 'module') return { ...block, kind };

    this.entries(value, `module "${name}"`, MODULE_KEYS);
    const source = plainText(entries, 'source');
    if (!source) throw new ManifestError(`module "${name}" has no source`, key, 'Add "source: ./folder".');
    const module = this.load(resolve(dirname(key.file.path), source), entries.get('source')?.value.place);
    const fields = this.entries(entries.get('inputs')?.value, `the inputs of "${name}"`, [...module.variables.keys()]);
    // An input that the module does not have may be a misspelling of a sensitive one.
    const hasSecrets = [...module.variables.values()].some(({ sensitive }) => sensitive);
    for (const [input, { value: given }] of fields)
      if (module.variables.get(input)?.sensitive ?? hasSecrets) hideWrittenValue(given);
    return { ...block, kind, module, fields };
  }
}

/** Loads a project and its modules. Errors are collected in `diagnostics`, and the valid parts are still returned. */
export function loadManifest(directory: string, files: ProjectFiles, diagnostics: Diagnostics): Module {
  const root = resolve(directory);
  return new Loader(root, files, diagnostics).load(root);
}
