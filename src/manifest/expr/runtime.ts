import { join, relative, resolve } from 'node:path';
import type { Place, SourceFile } from '../../model/source-location.ts';
import { expandHome } from '../../util/directories.ts';
import { cached } from '../../util/json.ts';
import { formatLimit, LIMITS, LimitError } from '../limits.ts';
import type { ProjectFiles } from '../project-files.ts';
import type { Budget } from './budget.ts';
import { parseTemplate, type TemplatePart } from './template.ts';

/** State shared by the expressions of one evaluation: a cache of the files that they read, and their step budget. */
export class Runtime {
  templateLevel = 0;
  private steps = 0;
  private readonly contents = new Map<string, Buffer>();
  private readonly templates = new Map<string, readonly TemplatePart[]>();

  constructor(
    readonly files: ProjectFiles,
    readonly directory: string,
    /** Tolerate missing environment variables and files outside the project, which another machine may supply. */
    readonly lenient: boolean,
    readonly budget: Budget,
  ) {}

  /** Runs `work` with a new step budget. Expressions in a template file share the budget of the calling expression. */
  metered<T>(work: () => T): T {
    if (this.templateLevel > 0) return work();
    const outer = this.steps;
    this.steps = 0;
    try {
      return work();
    } finally {
      this.steps = outer;
    }
  }

  spend(steps: number, place: Place): void {
    this.steps += steps;
    if (this.steps > LIMITS.expressionSteps) {
      const message = `this expression takes more than ${formatLimit(LIMITS.expressionSteps)} steps`;
      throw new LimitError(message, place, 'Look for loops inside loops, or compute the inner part once in locals.');
    }
    this.budget.spend(steps, place);
  }

  pathFrom(directory: string, path: string): string {
    if (path !== '~' && !path.startsWith('~/')) return resolve(directory, path);
    const home = this.files.env('HOME');
    return home ? join(home, path.slice(1)) : expandHome(path === '~' ? '~/' : path);
  }

  read(path: string): Buffer {
    return cached(this.contents, path, () => this.files.read(path));
  }

  template(path: string, text: () => string): readonly TemplatePart[] {
    return cached(this.templates, path, () => {
      const file: SourceFile = { path, name: relative(this.directory, path), text: text() };
      return parseTemplate(file.text, { file, offset: 0, length: file.text.length });
    });
  }
}
