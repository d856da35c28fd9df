/**
 * The keys of the manifest language as schemas, for the reference and for editors only.
 * The loader parses these keys without a schema, because it must keep their source locations.
 */

import * as z from 'zod';
import { lifecycleSchema, timeoutsSchema } from '../../engine/index.ts';
import type { ResourceKey } from '../../manifest/load/declarations.ts';
import type { CHECK_KEYS } from '../../manifest/load/load-check.ts';
import type { VARIABLE_KEYS } from '../../manifest/load/load-variable.ts';
import { duration } from '../../model/field-types.ts';

const anyMap = z.record(z.string(), z.unknown());
const oneOrMore = z.union([z.string(), z.array(z.string())]);

export const SECTIONS = {
  variables: 'Values that come from outside: `--var`, `--var-file`, `VMCTL_VAR_NAME`, or the inputs of a module.',
  locals: 'Named values, read as `locals.NAME`.',
  providers: 'Connections. The key is the name of a driver, or any name together with `driver`.',
  resources: 'What should exist. The key is its name in expressions and addresses.',
  outputs: 'Values for `vmctl output`, or for the caller of a module.',
  project: 'Its name, which keeps its stacks apart from those of other projects in a shared state.',
  stacks: 'The stacks that it has, each with its `var_files`. Any other is refused as a typo.',
  checks: 'Rules that a plan must pass.',
  undo: 'Keeps what an apply removes, so that `vmctl undo` can take the apply back.',
};

export const resourceKeys = z.strictObject({
  kind: z.string().describe('`driver.type`, `module` or `stack`.'),
  count: z.int().min(0).optional().describe('Makes this many instances, each with its `index`.'),
  for_each: z
    .union([anyMap, z.array(z.string())])
    .optional()
    .describe('Makes one instance for each key or item, with `each.key` and `each.value`.'),
  when: z.boolean().optional().describe('Leaves the instance out if false. A resource that is left out reads as null.'),
  provider: oneOrMore
    .optional()
    .describe('The connection, as in `lab` or `hosts["a"]`. A module takes one for each driver.'),
  depends_on: oneOrMore.optional().describe('Addresses, for order that no reference implies.'),
  lookup: anyMap
    .optional()
    .describe('Finds the one existing object with these fields or this `id`, and manages nothing.'),
  import: z.string().optional().describe('Takes over the existing object with this name or id.'),
  moved_from: z
    .union([oneOrMore, anyMap])
    .optional()
    .describe('The address that it had before. A module also takes a map from addresses inside it to their old ones.'),
  lifecycle: lifecycleSchema.optional().describe('How it is replaced and deleted.'),
  timeouts: timeoutsSchema.optional().describe('How long its operations may take.'),
} satisfies Record<ResourceKey, z.ZodType>);

export const moduleOwnKeys = z.strictObject({
  source: z.string().describe('The folder of its manifests.'),
  inputs: anyMap.optional().describe('Values for its variables.'),
});

export const providerKeys = resourceKeys.pick({ for_each: true, when: true }).extend({
  driver: z.string().optional().describe("Needed unless the provider's key is the name of its driver."),
});

const rule = z.strictObject({
  condition: z.boolean().describe('An expression over `vars` that is true for good values.'),
  message: z.string().optional().describe('What to tell the user otherwise.'),
});

export const variableKeys = z.strictObject({
  type: z
    .string()
    .default('any')
    .describe('`string`, `number`, `bool`, `list`, `map`, `any`, `list(TYPE)` or `map(TYPE)`.'),
  default: z.unknown().optional().describe('Without one, a value must be given. `null` makes it optional.'),
  description: z.string().optional().describe('Shown when the value is missing.'),
  sensitive: z.boolean().default(false).describe('Makes it a secret, with all that is computed from it.'),
  validation: z
    .union([z.array(rule), rule])
    .optional()
    .describe('Rules for any value but null.'),
  from: z
    .strictObject({
      command: z.array(z.string()).describe('A program and its arguments. No shell runs it.'),
      timeout: duration.optional().describe('How long it may take. Defaults to 1m.'),
    })
    .optional()
    .describe('If it is given no value, it is what this command prints.'),
} satisfies Record<(typeof VARIABLE_KEYS)[number], z.ZodType>);

export const stackKeys = z.strictObject({
  var_files: oneOrMore.optional().describe('Read in this order, before any `--var-file`.'),
});

export const stackReaderKeys = z.strictObject({
  project: z.string().optional().describe('The project whose stack gives `outputs`. Defaults to this one.'),
  stack: z.string().optional().describe('Defaults to the name of this stack.'),
  state: z.string().optional().describe('Its file or PostgreSQL URL. Defaults to the state of this stack.'),
  passphrase: z.string().optional().describe('That of its state. Defaults to VMCTL_PASSPHRASE.'),
});

export const checkKeys = z.strictObject({
  kind: oneOrMore
    .optional()
    .describe('The kinds that it covers, such as `libvirt.domain` or `lxd.*`. Defaults to all.'),
  when: z.boolean().optional().describe('Skips the check if false.'),
  assert: z.boolean().describe('An expression that must be true. It can read `self` and `change`.'),
  message: z.string().optional().describe('What to tell the user otherwise.'),
  severity: z.enum(['error', 'warning']).default('error').describe('A warning does not fail the plan.'),
} satisfies Record<(typeof CHECK_KEYS)[number], z.ZodType>);
