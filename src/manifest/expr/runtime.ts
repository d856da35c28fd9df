import { homedir } from 'node:os';
import { join, relative, resolve } from 'node:path';
import type { Place, SourceFile } from '../../model/source-location.ts';
import { codeOf, messageOf } from '../../util/errors.ts';
import { cached } from '../../util/json.ts';
import { formatLimit, LIMITS, LimitError } from '../limits.ts';
import type { ProjectFiles } from '../project-files.ts';
import { parseTemplate, type TemplatePart } from './template.ts';

/** Why a read failed, without the path, which may be secret. */
export function whyUnreadable(error: unknown): string {
  const reasons: Record<string, string> = {
    ENOENT: 'there is no such file',
    ENOTDIR: 'there is no such file',
    EISDIR: 'it is a folder',
    EACCES: 'permission denied',
  };
  const code = codeOf(error);
  return code === undefined ? messageOf(error) : (reasons[code] ?? code);
}

/** What the expressions of one evaluation share: the files that they read, and the count of their steps. */
export class Runtime {
  templateLevel = 0;
  private steps = 0;
  private readonly contents = new Map<string, Buffer>();
  private readonly templates = new Map<string, readonly TemplatePart[]>();

  constructor(
    readonly files: ProjectFiles,
    readonly directory: string,
    /** Checking only: what another machine would supply may be missing. */
    readonly lenient: boolean,
  ) {}

  /** Gives `work` a budget of its own, unless it is part of a template, which shares its caller's. */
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
    if (this.steps <= LIMITS.expressionSteps) return;
    const message = `this expression takes more than ${formatLimit(LIMITS.expressionSteps)} steps`;
    throw new LimitError(message, place, 'Look for loops inside loops, or compute the inner part once in locals.');
  }

  pathFrom(directory: string, path: string): string {
    if (path !== '~' && !path.startsWith('~/')) return resolve(directory, path);
    return join(this.files.env('HOME') ?? homedir(), path.slice(1));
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
