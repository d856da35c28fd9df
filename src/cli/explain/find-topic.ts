import { isWithin } from '../../model/address.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import type { Entry, Page } from './page.ts';

/** An entry's name as the user types it: without `[]` and without a function's parameters. */
const topicOf = ({ name }: Entry) => name.replace(/\[\]|\(.*/g, '');

/** Returns the page with only the entries at or below `field`, or undefined if there are none. */
function narrowed(page: Page, field: string): Page | undefined {
  const sections = page.sections
    .map((section) => ({ ...section, entries: section.entries.filter((entry) => isWithin(topicOf(entry), field)) }))
    .filter(({ entries }) => entries.length > 0);
  return sections.length > 0 ? { ...page, sections } : undefined;
}

/** Returns the page for a topic: a driver, a kind, a field, a key of the language or a function. */
export function findTopic(pages: readonly Page[], topic: string): Page {
  const enclosing = pages.findLast(({ name }) => isWithin(topic, name));
  if (enclosing?.name === topic) return enclosing;
  const searched = enclosing ? [enclosing] : pages.filter(({ name }) => name === 'manifest' || name === 'functions');
  const prefix = enclosing ? `${enclosing.name}.` : '';
  const [found] = searched.flatMap((page) => narrowed(page, topic.slice(prefix.length).replaceAll('[]', '')) ?? []);
  if (found) return found;
  const kinds = pages.filter(({ name }) => name.endsWith(`.${topic}`));
  if (kinds.length > 1)
    throw new UserError(`several drivers have a ${topic}`, `Choose from: ${kinds.map(({ name }) => name).join(', ')}.`);
  if (kinds[0]) return kinds[0];
  const fields = searched.flatMap(({ sections }) => sections.flatMap(({ entries }) => entries.map(topicOf)));
  const choices = [...pages.map(({ name }) => name), ...fields.map((field) => prefix + field)];
  throw new UserError(
    `there is nothing called "${topic}"`,
    suggest(
      topic,
      choices.filter((choice) => choice.startsWith(prefix)),
    ),
  );
}
