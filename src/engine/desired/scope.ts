import {
  type AttributeSource,
  Evaluation,
  type Inputs,
  type Instance,
  ModuleCall,
  type Resource,
  type Scope,
} from '../../manifest/eval/evaluation.ts';
import { asManifestError } from '../../manifest/eval/tracker.ts';
import { allModules, type Module, type ResourceDeclaration, STACK_KIND } from '../../manifest/load/declarations.ts';
import { present } from '../../manifest/schema/present.ts';
import { withSecretFields } from '../../manifest/schema/secret-fields.ts';
import { childOf } from '../../manifest/schema/walk.ts';
import { Diagnostics } from '../../model/diagnostic.ts';
import { hasUnknown, Secret, UNKNOWN, type Value } from '../../model/value.ts';
import { UserError } from '../../util/errors.ts';
import { own } from '../../util/json.ts';
import type { Catalog } from '../providers/catalog.ts';
import { futureValues, type ResourceValues } from './resource-values.ts';

/**
 * Evaluates a manifest, with `valuesOf` supplying what is known of each resource. In an expression, `resource.name` is
 * the field as written if there is one, then the attribute, then the default of the field.
 */
export function evaluateWith(
  inputs: Inputs,
  catalog: Catalog,
  valuesOf: (resource: Resource) => ResourceValues,
  onRead?: (address: string, name: string) => void,
): Evaluation {
  const read = (resource: Resource, name: string): Value | undefined => {
    const kind = catalog.declarable(resource.declaration.kind);
    if (!kind) return UNKNOWN;
    const { attributes, spec, sensitive } = valuesOf(resource);
    const schema = childOf(kind.meta.schema, name);
    const { tracker } = resource.scope.evaluation;
    const field = () =>
      tracker.remember(`${resource.address}.${name}`, resource.declaration.place, () => resource.field(name));
    const written = schema && tracker.track(field).value;
    if (written !== undefined && written !== null) return withSecretFields(schema, written);
    const attribute = own(attributes, name);
    const value = attribute !== undefined || !schema ? attribute : present(schema, spec[name]);
    return value !== undefined && sensitive.includes(name) ? new Secret(value) : value;
  };
  // A lookup gives an object as it is, so all its attributes are known.
  const selfOnly = ({ declaration }: Instance) =>
    declaration.keys.lookup ? undefined : catalog.declarable(declaration.kind)?.meta.selfAttributes;
  const resourceScope: AttributeSource = {
    attributeNames: (instance, isSelf) => {
      const kind = catalog.declarable(instance.declaration.kind);
      const all = new Set(['id', ...Object.keys({ ...kind?.meta.attributes, ...kind?.meta.schema.shape })]);
      return [...all].filter((name) => isSelf || !own(selfOnly(instance), name));
    },
    attribute: (resource, name) => {
      // Only an apply gives `self` a value, and its plan has refused every other reader.
      const remedy = !inputs.planned && own(selfOnly(resource), name);
      if (remedy) throw new UserError(`${name} can be read only as self.${name}, in wait_for and provision`, remedy);
      onRead?.(resource.address, name);
      const value = read(resource, name);
      if (hasUnknown(value)) resource.scope.evaluation.tracker.markProvisional();
      return value;
    },
  };
  return new Evaluation(inputs, resourceScope);
}

/** Evaluates with no host and no state. Errors are left for the planner to report. */
function withoutState(inputs: Inputs, catalog: Catalog) {
  const valuesOf = ({ address, declaration }: Resource) => futureValues(catalog.kind(declaration.kind), address);
  const ignored = new Diagnostics();
  const { root } = evaluateWith({ ...inputs, lenient: true }, catalog, valuesOf);
  return { root, attempt: <T>(work: () => T) => ignored.attempt(() => asManifestError(work)) };
}

/** Lists the instances that are known without a host or a state. */
export function listResources(inputs: Inputs, catalog: Catalog): Resource[] {
  const { root, attempt } = withoutState(inputs, catalog);
  return root.resources(undefined, attempt);
}

/** Runs the commands of variables, and reads other stacks. Each round may make more of them known. */
export async function prefetch(inputs: Inputs, catalog: Catalog): Promise<void> {
  const { manifest, prefetched, diagnostics } = inputs;
  const leadsToStack = ({ kind, module }: ResourceDeclaration): boolean =>
    kind === STACK_KIND || (!!module && hasStack(module));
  const hasStack = (module: Module) =>
    allModules(module).some(({ resources }) => [...resources.values()].some(({ kind }) => kind === STACK_KIND));
  const commands = [...manifest.variables.values()].filter(({ from }) => from);
  if ((commands.length === 0 && !hasStack(manifest)) || diagnostics.all().some(({ severity }) => severity === 'error'))
    return;
  do {
    const { root, attempt } = withoutState({ ...inputs, stackReads: undefined }, catalog);
    const visit = (scope: Scope): void => {
      for (const declaration of [...scope.module.resources.values()].filter(leadsToStack))
        for (const instance of attempt(() => scope.expand(declaration).instances) ?? [])
          attempt(() => (instance instanceof ModuleCall ? visit(instance.inner) : instance.get('outputs')));
    };
    for (const { name } of commands) attempt(() => root.variable(name));
    visit(root);
  } while (await prefetched?.fetchWanted());
}
