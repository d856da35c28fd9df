import { DRIVERS } from '../../drivers/index.ts';
import { isWithin } from '../../model/address.ts';
import { UserError } from '../../util/errors.ts';
import { suggest } from '../../util/suggest.ts';
import type { Handler } from '../definitions/command.ts';
import { type Entry, type Page, toText } from '../explain/page.ts';
import { allPages, indexPage } from '../explain/pages.ts';

const topicOf = ({ name }: Entry) => name.replace(/\[\]|\(.*/g, '');

function narrowed(page: Page, field: string): Page | undefined {
  const sections = page.sections
    .map((section) => ({ ...section, entries: section.entries.filter((entry) => isWithin(topicOf(entry), field)) }))
    .filter(({ entries }) => entries.length > 0);
  return sections.length > 0 ? { ...page, sections } : undefined;
}

function find(pages: readonly Page[], topic: string): Page {
  const holder = pages.findLast(({ name }) => isWithin(topic, name));
  if (holder?.name === topic) return holder;
  const searched = holder ? [holder] : pages.filter(({ name }) => name === 'manifest' || name === 'functions');
  const prefix = holder ? `${holder.name}.` : '';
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

export const explain: Handler = async ({ options, out }, topic) => {
  const pages = allPages(await Promise.all(DRIVERS.map(({ load }) => load())));
  const page = topic === undefined ? indexPage(pages) : find(pages, topic);
  if (options.json) out.json(page);
  else out.prose(toText(page));
  return 0;
};
