import { undoSchema } from '../../engine/index.ts';
import { TOPICS } from '../../manifest/expr/functions/index.ts';
import type { Driver, Kind } from '../../sdk/index.ts';
import { own } from '../../util/json.ts';
import { fieldsOf } from './fields.ts';
import {
  checkKeys,
  moduleOwnKeys,
  providerKeys,
  resourceKeys,
  SECTIONS,
  stackKeys,
  stackReaderKeys,
  variableKeys,
} from './keys.ts';
import type { Entry, Page } from './page.ts';

const EFFECTS: Readonly<Record<string, string>> = {
  none: 'in place',
  live: 'live',
  restart: 'restart',
  'data-loss': 'data loss',
  replace: 'replace',
  ignore: 'ignored',
};

/** Returns the effect of changing a field. A transient field has the effect of the first field derived from it. */
function effectOf(kind: Kind, field: string): string {
  const rule = own(kind.meta.rules, field);
  const derived = Object.values(kind.meta.rules).find(
    (other) => typeof other === 'object' && other.from?.includes(field),
  );
  const deciding = rule === 'transient' ? derived : rule;
  const effect = typeof deciding === 'object' ? deciding.effect : deciding;
  if (typeof effect === 'function') return 'depends';
  return typeof effect === 'object' ? 'refused' : (own(EFFECTS, effect ?? '') ?? '');
}

function described(descriptions: Readonly<Record<string, string>>): Entry[] {
  return Object.entries(descriptions).map(([name, description]) => ({ name, description, facts: {} }));
}

export function declarableKinds({ kinds }: Driver): Kind[] {
  return kinds.filter(({ meta }) => !meta.partOnly);
}

export function kindPage(kind: Kind): Page {
  const fields = fieldsOf(kind.meta.schema).map((entry) => ({
    ...entry,
    facts: { ...entry.facts, Change: effectOf(kind, entry.name) },
  }));
  const attributes = described({ id: 'Its id.', ...kind.meta.attributes }).map((entry) =>
    kind.meta.secretAttributes?.includes(entry.name)
      ? { ...entry, description: `${entry.description} A secret.` }
      : entry,
  );
  const sections = [
    { title: 'Fields', entries: fields },
    { title: 'Attributes', entries: attributes },
    ...(kind.lookup ? [{ title: 'Further fields of a lookup', entries: fieldsOf(kind.lookup.schema) }] : []),
  ];
  return { name: kind.meta.name, description: kind.meta.description, sections };
}

export function driverPage(driver: Driver): Page {
  const kinds = described(Object.fromEntries(declarableKinds(driver).map(({ meta }) => [meta.name, meta.description])));
  const sections = [
    { title: 'Provider settings', entries: fieldsOf(driver.settings) },
    { title: 'Kinds', entries: kinds },
  ];
  return {
    name: driver.name,
    description: driver.description,
    sections: sections.filter(({ entries }) => entries.length > 0),
  };
}

export function manifestPage(): Page {
  return {
    name: 'manifest',
    description: 'The keys that belong to the language, whatever the driver.',
    sections: [
      { title: 'Top level', entries: described(SECTIONS) },
      { title: 'Undo', entries: fieldsOf(undoSchema) },
      { title: 'Variables', entries: fieldsOf(variableKeys) },
      { title: 'Providers', entries: fieldsOf(providerKeys) },
      { title: 'Resources', entries: fieldsOf(resourceKeys) },
      { title: 'Modules', entries: fieldsOf(moduleOwnKeys) },
      { title: 'Stacks', entries: fieldsOf(stackKeys) },
      { title: 'Reading another stack', entries: fieldsOf(stackReaderKeys) },
      { title: 'Checks', entries: fieldsOf(checkKeys) },
    ],
  };
}

export function functionsPage(): Page {
  return {
    name: 'functions',
    description:
      'What expressions can call. `a.f(b)` is the same call as `f(a, b)`, and `?` marks what may be left out.',
    sections: TOPICS.map(({ title, functions }) => ({
      title,
      entries: Object.entries(functions).map(([name, { parameters, description, examples, aliases = [] }]) => ({
        name: `${name}(${parameters})`,
        facts: {},
        description: description + aliases.map((alias) => ` Also \`${alias}\`.`).join(''),
        examples: examples.map(([expression, result]) => `${expression} → ${JSON.stringify(result)}`),
      })),
    })),
  };
}

export function allPages(drivers: readonly Driver[]): Page[] {
  const ofDrivers = drivers.flatMap((driver) => [driverPage(driver), ...declarableKinds(driver).map(kindPage)]);
  return [manifestPage(), functionsPage(), ...ofDrivers];
}

export function indexPage(pages: readonly Page[]): Page {
  const entries = described(Object.fromEntries(pages.map(({ name, description }) => [name, description])));
  return {
    name: 'vmctl explain TOPIC',
    description: 'A field or a function can be a topic too.',
    sections: [{ title: 'Topics', entries }],
  };
}
