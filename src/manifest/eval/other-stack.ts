/** `kind: stack`: the outputs of another stack. */
import { createHash } from 'node:crypto';
import { dirname } from 'node:path';
import { whyNoName } from '../../model/address.ts';
import { ManifestError } from '../../model/diagnostic.ts';
import { conceal } from '../../model/redaction.ts';
import type { Place } from '../../model/source-location.ts';
import { hasUnknown, Lazy, revealed, Secret, typeName, UNKNOWN, type Value } from '../../model/value.ts';
import { own } from '../../util/json.ts';
import { evaluate } from '../expr/evaluate.ts';
import type { Names } from '../expr/interpreter.ts';
import type { ResourceDeclaration } from '../load/declarations.ts';
import type { ProjectFiles, StackOutputs, StackReference } from '../project-files.ts';
import type { Prefetched } from './prefetch.ts';

/** By the expression that read it, such as `net.outputs.cidr`: a digest of what was read, and whether that is secret. */
export type StackReads = Map<string, { readonly digest: string; readonly sensitive: boolean }>;

interface Inputs {
  readonly manifest: { readonly project?: string };
  readonly stack: string;
  readonly files: ProjectFiles;
  readonly prefetched?: Prefetched;
  readonly stackReads?: StackReads;
  readonly lenient?: boolean;
}

class OtherOutputs extends Lazy {
  constructor(
    readonly label: string,
    private readonly outputs: StackOutputs,
    private readonly note: (name: string, value: unknown, sensitive: boolean) => void,
  ) {
    super();
  }

  keys(): readonly string[] {
    const names = Object.keys(this.outputs).sort();
    this.note('', names, false);
    return names;
  }

  get(name: string): Value | undefined {
    const output = own(this.outputs, name);
    this.note(`.${name}`, output ?? null, output?.sensitive === true);
    if (!output?.sensitive) return output?.value as Value | undefined;
    conceal(output.value);
    return new Secret(output.value as Value);
  }
}

/** Undefined while a field is unknown. */
function referenceOf({ fields, place }: ResourceDeclaration, names: Names, inputs: Inputs): StackReference | undefined {
  const given = new Map([...fields].map(([name, { value }]) => [name, revealed(evaluate(value, names))]));
  if (hasUnknown([...given.values()])) return undefined;
  const text = (name: string) => {
    const value = given.get(name) ?? undefined;
    const at = fields.get(name)?.value.place;
    if (typeof value === 'object')
      throw new ManifestError(`${name} must be text, not ${typeName(value)}`, at, 'Write one name.');
    const problem = value !== undefined && (name === 'project' || name === 'stack') && whyNoName(String(value), name);
    if (problem) throw new ManifestError(problem.message, at, problem.remedy);
    return value?.toString();
  };
  const [project = inputs.manifest.project, stack = inputs.stack, state, passphrase] = [
    'project',
    'stack',
    'state',
    'passphrase',
  ].map(text);
  if (state === undefined && project === inputs.manifest.project && stack === inputs.stack)
    throw new ManifestError(
      'a stack cannot read itself',
      place,
      'Give another project or stack, or leave it out of this stack with "when".',
    );
  conceal(passphrase);
  const location =
    state === undefined || state.includes('://') ? state : names.runtime.pathFrom(dirname(place.file.path), state);
  return { project, stack, state: location, passphrase };
}

function unknownOutputs({ lenient }: Inputs, place: Place): Value {
  if (lenient) return UNKNOWN;
  throw new ManifestError(
    'which stack this reads must be known before any resource is planned',
    place,
    'Derive it from variables.',
  );
}

export function outputsOfStack(address: string, declaration: ResourceDeclaration, names: Names, inputs: Inputs): Value {
  const { files, prefetched, stackReads } = inputs;
  const reference = referenceOf(declaration, names, inputs);
  const read = files.readStack;
  const outputs =
    reference &&
    read &&
    prefetched?.get(`stack ${JSON.stringify(reference)}`, declaration.place, () => read(reference));
  if (!reference || !outputs) return unknownOutputs(inputs, declaration.place);
  const label = `the stack ${reference.stack}${reference.project ? ` of ${reference.project}` : ''}`;
  return new OtherOutputs(label, outputs, (suffix, value, sensitive) => {
    const digest = createHash('sha256').update(JSON.stringify(value)).digest('base64url').slice(0, 32);
    stackReads?.set(`${address}.outputs${suffix}`, { digest, sensitive });
  });
}
