import { joinPath, withQuery } from '../../../transport/url.ts';

/** The location of a resource in the API. `urlOf` escapes every part. */
export interface Route {
  readonly path: readonly string[];
  readonly project?: string;
  readonly target?: string;
  readonly query?: Readonly<Record<string, string>>;
}

export function below(route: Route, ...path: string[]): Route {
  return { ...route, path: [...route.path, ...path] };
}

/** Returns the escaped path, for comparing routes and for lock names. */
export function pathOf({ path }: Route): string {
  return ['/1.0', ...path.map(encodeURIComponent)].join('/');
}

export function urlOf(origin: string, { path, project, target, query }: Route): URL {
  return withQuery(`${origin}/${joinPath(['1.0', ...path])}`, { project, target, ...query });
}

/** Parses a URL that the server sent. */
export function routeOf(text: string): Route {
  const { pathname, searchParams } = new URL(text, 'http://lxd');
  return {
    path: pathname.split('/').slice(2).map(decodeURIComponent),
    project: searchParams.get('project') ?? undefined,
  };
}
