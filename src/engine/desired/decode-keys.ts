/** Decodes the maps of a resource declaration against their schemas. */

import { dirname } from 'node:path';
import type * as z from 'zod';
import type { Resource } from '../../manifest/eval/evaluation.ts';
import { type DecodeOptions, decode } from '../../manifest/schema/decode.ts';
import { locate, type Node } from '../../manifest/yaml/node.ts';
import { type Diagnostics, ManifestError, type Problem } from '../../model/diagnostic.ts';
import { hasUnknown, isMap, Unknown, type ValueMap } from '../../model/value.ts';
import type { Timeouts } from '../../sdk/index.ts';
import type { Path } from '../../util/json.ts';
import { DEFAULT_LIFECYCLE, type Lifecycle, lifecycleSchema, timeoutsSchema } from './lifecycle.ts';

export function decodeNode(
  resource: Resource,
  schema: z.ZodType,
  node: Node,
  values: ValueMap,
  diagnostics: Diagnostics,
  options: Pick<DecodeOptions, 'what' | 'resolveReference' | 'neighbours'>,
) {
  const report = ({ path, message, remedy, inKey }: Problem) =>
    diagnostics.error(message, locate(node, path, inKey ? 'key' : 'value'), remedy, resource.address);
  const isBare = (path: Path, word: string) => {
    const { file, offset, length } = locate(node, path);
    return length === word.length && file.text.startsWith(word, offset);
  };
  const directory = dirname(resource.declaration.place.file.path);
  return decode(schema, values, {
    directory,
    root: resource.scope.evaluation.runtime.directory,
    report,
    isBare,
    ...options,
  });
}

export function mapAt(resource: Resource, key: string, node: Node): ValueMap {
  const value = resource.evaluate(node);
  if (value === null || isMap(value)) return value ?? {};
  if (value instanceof Unknown && resource.scope.evaluation.inputs.lenient) return {};
  throw new ManifestError(`${key} must be a map that is known at plan`, node.place, 'Write it as "key: value" lines.');
}

/** Decodes `lifecycle` or `timeouts`. An entry that is unknown or invalid is left out, so that its default applies. */
function decodeSettings(
  resource: Resource,
  key: 'lifecycle' | 'timeouts',
  schema: z.ZodType,
  diagnostics: Diagnostics,
) {
  const node = resource.declaration.keys[key];
  if (!node) return {};
  // `replace_on` may hold resources, so it is evaluated separately.
  const own: Node =
    node.type === 'map'
      ? { ...node, entries: new Map([...node.entries].filter(([name]) => name !== 'replace_on')) }
      : node;
  const values = mapAt(resource, key, own);
  if (hasUnknown(values) && !resource.scope.evaluation.inputs.lenient) {
    throw new ManifestError(`${key} must be known at plan`, node.place, 'Derive it from variables.');
  }
  const { value } = decodeNode(resource, schema, node, values, diagnostics, { what: key });
  return Object.fromEntries(Object.entries(value).filter(([, item]) => !hasUnknown(item)));
}

export function lifecycleOf(resource: Resource, diagnostics: Diagnostics): Lifecycle {
  return { ...DEFAULT_LIFECYCLE, ...decodeSettings(resource, 'lifecycle', lifecycleSchema, diagnostics) };
}

export function timeoutsOf(resource: Resource, diagnostics: Diagnostics): Timeouts {
  return decodeSettings(resource, 'timeouts', timeoutsSchema, diagnostics);
}
