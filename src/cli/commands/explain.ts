import { DRIVERS } from '../../drivers/index.ts';
import type { Handler } from '../definitions/command.ts';
import { findTopic } from '../explain/find-topic.ts';
import { toText } from '../explain/page.ts';
import { allPages, indexPage } from '../explain/pages.ts';

export const explain: Handler = async ({ options, out }, topic) => {
  const pages = allPages(await Promise.all(DRIVERS.map(({ load }) => load())));
  const page = topic === undefined ? indexPage(pages) : findTopic(pages, topic);
  if (options.json) out.json(page);
  else out.prose(toText(page));
  return 0;
};
